"""A write keeps what the user set up at the path: its mode, its links, its pipe."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from compiler.base.errors import InputError
from compiler.base.files import replacing, replacing_together, write_atomically

WRITER = """
import sys
from pathlib import Path
from compiler.base.files import replacing
with replacing(Path(sys.argv[1])) as scratch:
    scratch.write_text("slow")
    print("begun", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.txt").write_text("old, and longer")
    return tmp_path / "old.txt"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_the_mode_stays_and_the_part_is_private(old, mode):
    old.chmod(mode)
    with replacing(old) as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o077 == 0
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", mode)


def test_a_new_file_gets_the_usual_mode(old, tmp_path):
    write_atomically(tmp_path / "new.txt", "new")
    assert (tmp_path / "new.txt").stat().st_mode == old.stat().st_mode


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_write_goes_through_a_link(old, tmp_path, link):
    link(old, tmp_path / "link")
    write_atomically(tmp_path / "link", "new")
    assert old.read_text() == "new" and old.samefile(tmp_path / "link")


def test_a_link_may_dangle_but_not_loop(tmp_path):
    (tmp_path / "link").symlink_to("later/file")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "later/file").read_text() == "new"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=r"Cannot write .*loop"):
        write_atomically(tmp_path / "loop", "new")


def test_a_write_goes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        write_atomically(pipe, "new")
        assert read.result(60) == "new" and pipe.is_fifo()


def test_an_open_descriptor_is_appended_to(old, tmp_path):
    with old.open("a") as stream:
        (tmp_path / "out").symlink_to(f"/dev/fd/{stream.fileno()}")
        write_atomically(tmp_path / "out", ", and new")
    assert old.read_text() == "old, and longer, and new"


def test_no_file_of_a_set_changes_if_one_fails(old, tmp_path):
    with pytest.raises(InputError), replacing_together() as scratch_for:
        scratch_for(old).write_text("new")
        scratch_for(old / "below a file")
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old, and longer"


def test_the_parts_of_a_killed_writer_are_swept_but_not_a_live_ones(tmp_path):
    def start(name):
        command = [sys.executable, "-c", WRITER, tmp_path / name]
        writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert writer.stdout.readline() == b"begun\n"
        return writer

    (tmp_path / ".download.part").touch()
    with start("killed") as killed, start("live") as live:
        killed.send_signal(signal.SIGKILL)
        killed.wait()
        write_atomically(tmp_path / "next", "new")
    assert live.returncode == 0 and (tmp_path / "live").read_text() == "slow"
    assert {path.name for path in tmp_path.iterdir()} == {".download.part", "live", "next"}
