"""Numbered formats of stored files: older ones are migrated as they are read, newer refused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compiler.base.errors import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """To change a format, append a migration, and add files of the new one to ``tests/stored``."""

    migrations: tuple[Callable[[Record], Record], ...] = ()
    """The first takes format 1 to 2, the next 2 to 3. Each works on plain data alone."""

    @property
    def current(self) -> int:
        return len(self.migrations) + 1

    def reads(self, number: object) -> bool:
        return number in range(1, self.current + 1)

    def upgraded(self, record: Record, subject: str) -> Record:
        """The record in the current format. An error's sentence begins with ``subject``."""
        number = record["format"]
        if not self.reads(number):
            raise InputError(f"{subject} has format {number!r}, {self._refusal(number)}")
        for migrate in self.migrations[int(number) - 1 :]:
            record = migrate(record)
        return {**record, "format": self.current}

    def _refusal(self, number: object) -> str:
        if isinstance(number, int) and number > self.current:
            return f"and this trtviz reads up to {self.current}. Upgrade trtviz."
        return f"which no trtviz writes. Restore its number; the newest is {self.current}."
