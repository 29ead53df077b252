"""How one trial quantizes. Each has other nodes in engines, so each tips levels of its own."""

from collections.abc import Collection, Sequence
from typing import Any

from compiler.device.gpus import device_of
from compiler.partition.pieces import Piece
from compiler.partition.quantized import QUANTIZE
from compiler.program.compare import Tolerance
from compiler.program.ties import TieFollower, names_to_watch
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.piece_engine import PieceEngine
from compiler.worker.jobs.bisect.precise_values import PreciseValues
from compiler.worker.jobs.bisect.precision_pair import PrecisionPair, ValuesByName
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.tie_breaker import TieBreaker


class TrialTies(TieBreaker):
    """Runs the trial once more, with its choices as further outputs of its engines."""

    varies_by_run = True

    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        runner: str,
        pair: PrecisionPair,
        pieces: Sequence[Piece],
        chosen: Collection[str],
        kept: PreciseValues,
    ) -> None:
        super().__init__(model, settings, runner)
        self._pair, self._pieces, self._chosen, self._kept = pair, pieces, chosen, kept

    def follower(self, inputs: Sequence[Any], tolerance: Tolerance) -> TieFollower:
        watched, seen = dict.fromkeys(names_to_watch(self._choices)), dict[str, Any]()

        def revealing(piece: Piece) -> Piece:
            if piece.outputs is None:
                return piece
            more = (name for name in piece.nodes if name in watched and name not in piece.outputs)
            return piece._replace(outputs=(*piece.outputs, *more))

        def observe(name: str, value: Any) -> None:
            if name in watched:
                seen[name] = value

        pieces = list(map(revealing, self._pieces))
        outcome = self._pair.run(pieces, self._chosen, self._run_engine, self._kept, observe)
        follower = TieFollower(device_of(self._runner), self._choices, seen, tolerance)
        follower.revealed = outcome
        return follower

    def _run_engine(self, piece: Piece, values: ValuesByName) -> ValuesByName:
        built = PieceEngine(self._model, self._settings, piece, fresh=False)
        results = built.load(self._runner)(*(self._pair.read(n, values) for n in built.inputs))
        return dict(zip(piece.outputs or (), results))


def quantizes(pair: PrecisionPair) -> bool:
    return any(node.op == QUANTIZE for node in pair.cutter.snapshot.ops)
