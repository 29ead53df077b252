"""The private methods of ``nn.Module`` through which it is moved, cast, saved and loaded."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch

Conversion = Callable[[torch.Tensor], torch.Tensor]


class WatchedModule(torch.nn.Module):
    """Is told of ``to``, ``half``, ``state_dict`` and the like, also when a parent is asked."""

    def check_conversion(self, convert: Conversion) -> None:
        """Raise, unless the module can do with ``convert`` applied to its tensors."""
        raise NotImplementedError

    def saved_tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        """The module's part of a ``state_dict``."""
        raise NotImplementedError

    def load_tensors(self, given: Mapping[str, Any], prefix: str) -> list[str]:
        """Take the module's part of a ``state_dict``, and give the keys that it lacks."""
        raise NotImplementedError

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self.check_conversion(fn)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        destination.update(self.saved_tensors(prefix))

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        missing_keys += self.load_tensors(state_dict, prefix)
