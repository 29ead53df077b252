"""What a step tells the front besides its text. The last one says what a lost worker was doing."""

from typing import NamedTuple

from compiler.partition.result import Block
from compiler.protocol.bisecting import Finding
from compiler.protocol.results import EngineResult


class PassStarted(NamedTuple):
    name: str


class ConverterStarted(NamedTuple):
    """A node's converter is about to be tried."""

    node: str


class BuildStarted(NamedTuple):
    block: Block


class BuildFinished(NamedTuple):
    block: Block
    result: EngineResult


class TrialUnderway(NamedTuple):
    """The finding so far, which is all that is left of a trial if the worker is lost."""

    finding: Finding


Event = PassStarted | ConverterStarted | BuildStarted | BuildFinished | TrialUnderway
