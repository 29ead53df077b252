"""Settings for either target, as settings for Torch-TensorRT.

The two compilers name lowered nodes differently, but both know the exported names.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from compiler.graph.snapshot import Snapshot
from compiler.protocol.progress import Progress
from compiler.settings.options import Settings
from trtviz.session.session import Session


def as_its_settings(session: Session, settings: Settings, progress: Progress) -> Settings:
    if not settings.abilities.is_own:
        return settings
    its = settings.replace(target="torch-tensorrt", skip_passes=(), validate_passes=False)
    exported = session.exported.snapshot
    if made := [glob for glob in settings.fp32_nodes if not _exported_names(exported, [glob])]:
        sources = _exported_names(session.lowering(settings, progress).lowered, made)
        its = its.replace(fp32_nodes=(*settings.fp32_nodes, *sorted(sources)))
    if named := (*settings.exclude_nodes, *settings.unbuildable_nodes):
        ours = session.lowering(settings, progress).lowered
        roots = {
            root for name in named for root in (ours[name].origin.nodes if name in ours else [name])
        }
        theirs = session.lowering(its, progress).lowered
        nodes = [node.name for node in theirs.ops if roots.intersection(node.origin.nodes)]
        its = its.replace(exclude_nodes=nodes, unbuildable_nodes=())
    return its


def _exported_names(graph: Snapshot, globs: Sequence[str]) -> set[str]:
    """The exported nodes that those which match stand for."""
    matched = (node for node in graph.ops if any(fnmatchcase(node.name, glob) for glob in globs))
    return {name for node in matched for name in node.origin.nodes}
