"""Two versions of a model: what the edit did to the graph, the engines and the outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from compiler.base.errors import InputError, TrtvizError
from compiler.graph.diff import Change
from compiler.graph.edits.edit import Export, GraphEdit, graph_edit
from compiler.graph.edits.merging import merged_changes
from compiler.graph.size_names import SizeNames
from compiler.partition.carrying import carry_settings
from compiler.partition.result import Block, Partition
from compiler.protocol import requests
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.results import Verification
from compiler.pt2.exported import Exported, collector_paused
from compiler.pt2.weight_marks import weight_marks
from compiler.settings.options import Settings
from trtviz.compare.blockers import BlockerChange, blocker_changes
from trtviz.compare.signatures import signature_difference
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session

Found = TypeVar("Found")


class Unknown(NamedTuple):
    """What stands in the place of a finding that could not be made."""

    why: str


NOT_YET = Unknown("It has not been worked out yet.")
VIEW_ONLY = Unknown("--view-only lowers and runs nothing.")


class Version(NamedTuple):
    """All that a comparison needs of a model, without its file."""

    name: str
    exported: Exported
    marks: Mapping[str, str]
    """See ``weight_marks``."""
    settings: Settings
    partition: Partition | Unknown = NOT_YET

    @classmethod
    def of(cls, session: Session) -> "Version":
        marks = weight_marks(session.archive, session.exported)
        return cls(session.path.name, session.exported, marks, session.settings)

    def sizes(self) -> SizeNames:
        graphs = [self.exported.snapshot]
        try:
            return SizeNames(self.exported.symbols, self.settings.size_names, graphs)
        except InputError:  # a name for an axis that the model lacks, which partitioning reports
            return SizeNames(self.exported.symbols, (), graphs)

    def edit_to(self, new: "Version") -> GraphEdit:
        with collector_paused():
            return graph_edit(
                *(Export(v.exported.snapshot, v.exported.symbols, v.marks) for v in (self, new))
            )


@dataclass(frozen=True, eq=False)
class ModelComparison:
    old: Version
    new: Version
    edit: GraphEdit
    rebuild: tuple[Block, ...] | Unknown = NOT_YET
    """The new version's engines that are not among the old one's."""
    outputs: Verification | Unknown = NOT_YET
    """The new exported graph's results against the old one's, both in PyTorch."""
    dropped: tuple[str, ...] = ()
    """The flags that apply only to the old version."""

    @property
    def partitions(self) -> tuple[Partition, Partition] | None:
        old, new = self.old.partition, self.new.partition
        return (old, new) if isinstance(old, Partition) and isinstance(new, Partition) else None

    @cached_property
    def sizes(self) -> tuple[SizeNames, SizeNames]:
        return self.old.sizes(), self.new.sizes()

    @cached_property
    def changes(self) -> list[Change]:
        """The two exported graphs as one diff."""
        edit, (before, after) = self.edit, self.sizes
        return merged_changes(edit, before.graph(edit.old), after.graph(edit.new))

    @cached_property
    def blockers(self) -> tuple[list[BlockerChange], list[BlockerChange]]:
        """Those that are gone, and those that are new."""
        return blocker_changes(*self.partitions, self.edit) if self.partitions else ([], [])


def compare_models(
    old: Session, new: Session, progress: Progress = silent, *, view_only: bool = False
) -> ModelComparison:
    """``new`` is given the settings of ``old``, with its own names for what they name."""
    progress(Step("Matching the nodes"))
    before, after = Version.of(old), Version.of(new)
    edit = before.edit_to(after)
    new.settings, dropped = carry_settings(old.by_name(), edit, old.exported.symbols)
    after = after._replace(settings=new.settings)
    if view_only:
        before, after = (version._replace(partition=VIEW_ONLY) for version in (before, after))
        return ModelComparison(before, after, edit, VIEW_ONLY, VIEW_ONLY)
    old.check_batches(progress=progress)
    return measured(ModelComparison(before, after, edit, dropped=dropped), old, new, progress)


def measured(
    found: ModelComparison, old: Session, new: Session, progress: Progress = silent
) -> ModelComparison:
    """The comparison with the findings that need both files."""
    before, after = _partitioned(found.old, old, progress), _partitioned(found.new, new, progress)
    found = replace(found, old=before, new=after)
    rebuild = _attempt(lambda: _engines_to_rebuild(found, old, new, progress))
    if difference := signature_difference(found.old.exported, found.new.exported, found.edit):
        return replace(found, rebuild=rebuild, outputs=Unknown(difference))
    inputs = tuple(found.edit.matching.nodes[name] for name in _input_names(found.old))
    job = requests.CompareOutputs(old.path, found.old.settings, inputs)
    outputs = _attempt(lambda: new.run(job, progress, found.new.settings))
    return replace(found, rebuild=rebuild, outputs=outputs)


def _input_names(version: Version) -> list[str]:
    return [node.name for node in version.exported.snapshot.nodes if node.kind == "input"]


def _partitioned(version: Version, session: Session, progress: Progress) -> Version:
    if version.partition is not NOT_YET:
        return version
    found = _attempt(lambda: session.partition(version.settings, progress))
    if isinstance(found, Unknown):
        found = Unknown(f"{version.name} cannot be lowered: {found.why}")
    return version._replace(partition=found)


def _engines_to_rebuild(
    found: ModelComparison, old: Session, new: Session, progress: Progress
) -> tuple[Block, ...] | Unknown:
    """By the keys that the cache files engines under, so it is what a build would do."""
    before, after = found.old.partition, found.new.partition
    if isinstance(after, Unknown):
        return after
    if isinstance(before, Unknown) or not (before.engines and after.engines):
        return after.engines
    known = set(old.run(requests.EngineKeys(), progress, found.old.settings).values())
    keys = new.run(requests.EngineKeys(), progress, found.new.settings)
    return tuple(block for block in after.engines if keys[block.name] not in known)


def _attempt(find: Callable[[], Found]) -> Found | Unknown:
    """One finding that fails leaves the others."""
    try:
        return find()
    except Cancelled:
        raise
    except TrtvizError as error:
        return Unknown(" ".join(str(error).splitlines()))
