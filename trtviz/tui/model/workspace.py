"""What the main screen shows and the user changes, with no widget in it."""

from typing import TYPE_CHECKING

from compiler.graph.lowered import LoweredModel
from compiler.partition.advice import Blocker
from compiler.partition.costs import CostModel, SplitCost
from compiler.partition.precision_use import PrecisionUse, precision_use
from compiler.partition.result import Block, Partition, without_prefix
from compiler.partition.stages import block_and_view
from compiler.protocol.results import EngineResult
from compiler.settings.options import Settings
from trtviz.session.session import Session

if TYPE_CHECKING:
    from trtviz.maps.page import Outcome


class Workspace:
    def __init__(self, session: Session, view_only: bool) -> None:
        self.session, self.view_only = session, view_only
        self.past: list[Settings] = []
        self.undone: list[Settings] = []
        self.resumable: Settings | None = None
        self.is_replaced = False
        """Another file has taken the model's path."""
        self.is_outdated = False
        """A file of converters or passes was edited after the model was lowered."""
        self.gpu: str | None = None
        """Its name; empty if there is none, and None until that is known."""
        self.failure = ""
        """Why there is no partition, if lowering has ended without one."""
        self.partition: Partition | None = None
        self.cost_model: CostModel | None = None
        self.cost: SplitCost | None = None
        self.precision: PrecisionUse | None = None
        self.blockers: list[Blocker] | None = None
        """None until they are ranked, which happens after the partition is on screen."""
        self._outcomes: dict[tuple[str, Settings], Outcome] = {}
        self._built: Partition | None = None
        self._blocks: dict[str, Block] = {}
        self._results: dict[str, EngineResult | None] = {}

    @property
    def settings(self) -> Settings:
        return self.session.settings

    @property
    def lowering(self) -> LoweredModel | None:
        return self.cost_model.lowering if self.cost_model else None

    @property
    def is_settled(self) -> bool:
        """Whether the partition is that of the current settings."""
        partition = self.partition
        return bool(partition and partition.settings == self.settings and not self.is_outdated)

    @property
    def is_emulated(self) -> bool:
        if not self.settings.abilities.has_emulator:
            return False
        runner = self.settings.runner
        return runner == "emulator" or (runner == "auto" and not self.gpu)

    @property
    def results(self) -> dict[str, "Outcome"]:
        """What the user has had checked with the current settings, by a title for each."""
        kept = self._outcomes.items()
        return {title: found for (title, settings), found in kept if settings == self.settings}

    def keep_result(self, title: str, settings: Settings, found: "Outcome") -> None:
        self._outcomes[title, settings] = found

    def adopt(self, partition: Partition, cost_model: CostModel) -> None:
        if self.is_outdated:
            self._outcomes = {}
        if cost_model is not self.cost_model:
            self.precision = precision_use(cost_model, partition.settings.precision)
        self.partition, self.cost_model, self.cost = (
            partition,
            cost_model,
            cost_model.split(partition),
        )
        self.blockers = None if partition.blockers else []
        self._blocks = {block.short_name: block for block in partition.blocks}
        self.failure, self.is_outdated, self._results = "", False, {}

    def drop(self, failure: str) -> None:
        self.partition = self.cost_model = self.cost = self.precision = self.blockers = None
        self.failure, self._blocks = failure, {}

    def block(self, name: str) -> Block | None:
        """The block of that name, or of that stage."""
        block, _ = block_and_view(name)
        return self._blocks.get(without_prefix(block))

    def engine(self, name: str) -> EngineResult | None:
        block = self.block(name)
        if block is None or self.partition is None or self._built is None:
            return None
        if block.name not in self._results:
            self._results[block.name] = self.session.engine(block, self.partition.settings)
        return self._results[block.name]

    def engine_state(self, name: str) -> str:
        """A key of ``ENGINE_STATES``. An engine is stale if it has changed since the last build."""
        if result := self.engine(name):
            return "failed" if result.fault else "built"
        block, built = self.block(name), self._built
        if built is None or block is None or block.kind == "torch":
            return "unbuilt"
        return "unbuilt" if built is self.partition else "stale"

    def note_build(self, built: Partition) -> bool:
        """Check how far the build of ``built`` has come, and say whether anything changed."""
        engines = self.partition.engines if self.partition else ()
        before = [self.engine(block.name) for block in engines]
        self._built, self._results = built, {}
        return before != [self.engine(block.name) for block in engines]
