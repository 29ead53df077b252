"""Profiling and tuning on the GPU, and keeping the results for machines that have none."""

import json
from collections.abc import Iterator
from pathlib import Path

from compiler.base import cache, state
from compiler.base.errors import CheckFailed, InputError, first_line
from compiler.base.files import write_atomically
from compiler.base.outputs import FileKind, Guard, head
from compiler.partition.advice import sweep
from compiler.partition.partitioners import PARTITIONERS
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.requests import MeasureProfile, TimeCompiled
from compiler.protocol.timings import Candidate, Profile, decode_profile, encode_profile
from compiler.settings.options import OPTIONS, Settings
from trtviz.session.session import Session

MAX_SIZES = 6
"""How many block sizes tuning tries with each partitioner, spread over the sweep."""
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
PROFILE_FILE = FileKind("a profile", lambda path: b'"eager"' in head(path) and read_profile(path))


def profile(
    session: Session,
    settings: Settings | None = None,
    progress: Progress = silent,
    *,
    torch_compile: bool = False,
) -> Profile:
    """Measure, and keep the result for ``saved_profile``. Needs a GPU.

    ``torch_compile`` also times that, which first takes its own minutes to compile.
    """
    settings = settings or session.settings
    session.partition(settings, progress).check()
    measured = session.run(MeasureProfile(torch_compile), progress, settings)
    keep_profile(session, settings, measured)
    return measured


def tune(
    session: Session,
    settings: Settings | None = None,
    progress: Progress = silent,
    *,
    torch_compile: bool = False,
) -> tuple[Settings, Profile]:
    """The fastest block size and partitioner that verifies, and its profile."""
    settings = settings or session.settings
    choices = list(_distinct_choices(session, settings, progress))
    candidates = []
    for index, choice in enumerate(choices):
        progress(
            Step(
                f"Timing {choice.partitioner}, block size {choice.min_block_size}",
                index,
                len(choices),
            )
        )
        candidates.append(_candidate(session, choice))
    candidates.sort(key=lambda found: found.timing.median if found.timing else float("inf"))
    if candidates[0].problem:
        raise CheckFailed(f"No candidate verifies ({candidates[0].problem}). Run `trtviz bisect`.")
    best = settings.replace(
        partitioner=candidates[0].partitioner, min_block_size=candidates[0].min_block_size
    )
    measured = profile(session, best, progress, torch_compile=torch_compile)
    measured = measured._replace(candidates=tuple(candidates))
    keep_profile(session, best, measured)
    return best, measured


def saved_profile(session: Session, settings: Settings | None = None) -> Profile | None:
    """The last profile of this model and partition, without measuring anything."""
    data = state.read("profiles", _key(session, settings or session.settings))
    try:
        return None if data is None else decode_profile(json.loads(data))
    except (InputError, *MALFORMED):  # damaged, or written by a later release
        return None


def keep_profile(session: Session, settings: Settings, measured: Profile) -> None:
    state.write("profiles", _key(session, settings), json.dumps(encode_profile(measured)).encode())


def write_profile(measured: Profile, path: Path, *, force: bool = False) -> None:
    Guard(force=force).check(path, PROFILE_FILE)
    write_atomically(path, json.dumps(encode_profile(measured), indent=1))


def read_profile(path: Path) -> Profile:
    try:
        return decode_profile(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read the profile {path}: {error.strerror}.") from error
    except MALFORMED as error:
        raise InputError(
            f"{path} is not a profile ({first_line(error)}). Make one with `trtviz profile -o`."
        ) from error


def _key(session: Session, settings: Settings) -> str:
    """It must stay as the first release made it, or the profiles that users have kept are lost."""
    # Only settings that differ from the defaults, so that a release that adds one keeps the key.
    changed = settings.differences()
    names = [name for name in changed if OPTIONS[name].phase in ("lower", "build")]
    if settings.validate_passes:
        names += [name for name in ("atol", "rtol") if name in changed]
    relevant = [(name, changed[name]) for name in names]
    return cache.digest(session.archive.identity, relevant, session.partition(settings).blocks)


def _distinct_choices(
    session: Session, settings: Settings, progress: Progress
) -> Iterator[Settings]:
    lowering, seen = session.lowering(settings, progress), set()
    for partitioner in dict.fromkeys([settings.partitioner, *PARTITIONERS]):
        base = settings.replace(partitioner=partitioner)
        sizes = [point.min_block_size for point in sweep(lowering, base) if point.engines]
        spread = sizes[:: -(-len(sizes) // MAX_SIZES) or 1]
        for size in (settings.min_block_size, *spread):
            choice = base.replace(min_block_size=size)
            if (blocks := session.partition(choice).blocks) not in seen:
                seen.add(blocks)
                yield choice


def _candidate(session: Session, settings: Settings) -> Candidate:
    engines = len(session.partition(settings).engines)
    untimed = Candidate(settings.partitioner, settings.min_block_size, engines, None)
    try:
        if not session.verify(settings.replace(runner="gpu")).passed:
            return untimed._replace(problem="its outputs do not match eager PyTorch")
        return untimed._replace(timing=session.run(TimeCompiled(), settings=settings))
    except CheckFailed as error:
        return untimed._replace(problem=str(error))
