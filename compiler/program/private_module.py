"""The one method of ``nn.Module`` that every move and cast goes through, which is private."""

from collections.abc import Callable
from typing import Self

import torch

Conversion = Callable[[torch.Tensor], torch.Tensor]


class WatchedModule(torch.nn.Module):
    """Is told of ``to``, ``cuda``, ``half`` and the like, also when a parent module is asked."""

    def check_conversion(self, convert: Conversion) -> None:
        """Raise, unless the module can do with ``convert`` applied to its tensors."""
        raise NotImplementedError

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self.check_conversion(fn)
        return self
