"""``trtviz profile``."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from compiler.base.text import listed, percent
from compiler.protocol.timings import Profile, encode_profile
from compiler.settings.file import SETTINGS_FILE, write_settings
from trtviz import profiling
from trtviz.cli.call import Call, Parser
from trtviz.session.machine import gpu_name
from trtviz.text.tables import table

SHOWN_LAYERS = 20


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--tune", action="store_true", help="keep the fastest block size and partitioner"
    )
    source.add_argument(
        "--load", type=Path, metavar="FILE", help="show a saved profile; needs no GPU"
    )
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save the profile as JSON"
    )
    parser.add_argument("--save-settings", type=Path, metavar="FILE.toml", help="save the settings")
    parser.add_outputs(
        lambda call: {"output": profiling.PROFILE_FILE, "save_settings": SETTINGS_FILE}
    )


def run(call: Call) -> int:
    session, arguments = call.session, call.arguments
    measured = _measured(call)
    if arguments.output:
        profiling.write_profile(measured, arguments.output, force=arguments.force)
    if arguments.save_settings:
        write_settings(session.lasting(), arguments.save_settings, force=arguments.force)
    call.answer(encode_profile(measured), _lines(measured))
    return 0


def _measured(call: Call) -> Profile:
    session, with_peer = call.session, call.arguments.torch_compile
    if call.arguments.load:
        return profiling.read_profile(call.arguments.load)
    call.warn(*session.partition(progress=call.progress).warnings)
    if call.arguments.tune:
        session.settings, measured = profiling.tune(
            session, progress=call.progress, torch_compile=with_peer
        )
        return measured
    if not gpu_name() and (saved := profiling.saved_profile(session)):
        call.warn("There is no GPU here, so this is the profile that was saved earlier.")
        return saved
    return profiling.profile(session, progress=call.progress, torch_compile=with_peer)


def _lines(measured: Profile) -> Iterator[str]:
    yield f"{measured.gpu}   {measured.library}   {shlex.join(measured.flags)}".rstrip()
    yield "Each time is the median of synchronised runs, with the 10th to 90th percentile."
    graphs = ", with CUDA graphs" if measured.cuda_graphs else ""
    faster = f"{measured.speedup:.2f} times eager's speed{graphs}"
    yield ""
    totals = [("eager", measured.eager, ""), ("compiled", measured.compiled, faster)]
    if peer := measured.torch_compile:
        remark = f"{measured.eager.median / peer.median:.2f} times eager's speed"
        totals.insert(1, ("torch.compile", peer, remark))
    yield from table(totals, "<><")
    if measured.breakdown:
        yield from ("", f"Of a compiled call: {measured.breakdown}.")
    yield from ("", "Blocks, each run by itself")
    yield from table(measured.blocks.items(), "<>")
    yield from ("", f"The slowest of {len(measured.layers):,} layers")
    yield from _layers(measured)
    if measured.candidates:
        yield from ("", "Candidates, fastest first")
        rows = (
            (*c[:2], f"{c.engines} engines", c.timing or c.problem) for c in measured.candidates
        )
        yield from table(rows, "<>><")


def _layers(measured: Profile) -> Iterator[str]:
    total = sum(layer.milliseconds for layer in measured.layers)
    rows = [
        (
            f"{layer.milliseconds:.4f} ms",
            percent(layer.milliseconds, total),
            listed(layer.nodes, 3) or layer.name[:40],
            layer.module,
            layer.source,
        )
        for layer in measured.layers[:SHOWN_LAYERS]
    ]
    return table(rows, ">><<<")
