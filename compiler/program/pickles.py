"""Unpickling with torch. Without trust, only tensors and plain containers come out."""

import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from compiler.base.errors import InputError, first_line
from compiler.program.private import import_dynamo
from compiler.program.weights import Weight
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Stored

MAX_PICKLE_BYTES = 2_000_000_000
REFUSED_NAME = re.compile(r"GLOBAL ([\w.<>]+)")
PREPROCESSED = (
    "transformers.tokenization_utils_base.BatchEncoding",
    "transformers.feature_extraction_utils.BatchFeature",
    "transformers.image_processing_base.BatchFeature",
)


class NeedsTrust(InputError):
    """The pickle names a class or function. The message says which, as a noun phrase."""


class _Preprocessed(dict[str, Any]):
    """Stands in for a tokenizer's or a processor's output, whose own class is never imported."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state["data"])


class _Unread:
    """Stands in for what a tokenizer keeps beside its tensors."""

    def __setstate__(self, state: Any) -> None:
        pass


def unpickled_batches(path: Path, trust: bool) -> Any:
    """A file of inputs. It is mapped, so that only the batch in use need be in memory."""
    stand_ins: list[Any] = [(_Preprocessed, name) for name in PREPROCESSED]
    stand_ins.append((_Unread, "tokenizers.Encoding"))
    with path.open("rb") as stream, torch.serialization.safe_globals(stand_ins):
        return unpickled(stream, trust, mapped=path if zipfile.is_zipfile(path) else None)


def unpickled(stream: IO[bytes], trust: bool, mapped: Path | None = None) -> Any:
    """``mapped`` is the stream's file, if its tensors are to be mapped and not read."""
    try:
        _refuse_packed(stream)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(mapped or stream, "cpu", weights_only=not trust, mmap=bool(mapped))
    except Exception as error:
        is_refused = isinstance(error, pickle.UnpicklingError)
        if is_refused and import_dynamo():
            return unpickled(stream, trust, mapped)
        if is_refused and (found := REFUSED_NAME.search(str(error))):
            raise NeedsTrust(f"a pickle that calls {found[1]}") from error
        cause = "torch.save did not write it" if "eights only" in str(error) else first_line(error)
        raise InputError(cause[:200]) from error


def pickled_weight(
    archive: Archive, stored: Stored, name: str, trust: bool, notes: list[str]
) -> Weight:
    """A weight of a tensor subclass, as the plain tensor that an engine can hold."""
    try:
        loaded = unpickled(io.BytesIO(archive.read_bounded(stored.member, MAX_PICKLE_BYTES)), trust)
    except NeedsTrust as error:
        raise InputError(
            f"The weight {name} is {error}, and unpickling can run any code. Pass --trust if you "
            "trust the file, or open it with --view-only."
        ) from error
    except InputError as error:
        raise InputError(
            f"Cannot load the weight {name}: {error}. If its class is in a module of your own, "
            "pass --import MODULE."
        ) from error
    tensor, kind = _plain(loaded), type(loaded).__name__
    if tensor is None or tensor.shape != stored.value.shape:
        raise InputError(
            f"The weight {name} is a {kind}, which holds no plain tensor. Call "
            "run_decompositions({}) on the exported program before saving it: that unwraps it."
        )
    if type(loaded) not in (torch.Tensor, torch.nn.Parameter):
        notes.append(f"Each {kind} is used as a plain tensor, without what its class does to ops.")
    return Weight.of(tensor.to(getattr(torch, stored.value.dtype)))


def _refuse_packed(stream: IO[bytes]) -> None:
    """torch.save never compresses, so a zip that does could only be unpacking a bomb."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as inner:
            if any(member.compress_type for member in inner.infolist()):
                raise InputError("it is compressed, which torch.save never does")
    stream.seek(0)


def _plain(loaded: Any) -> torch.Tensor | None:
    if not isinstance(loaded, torch.Tensor):
        return None
    if not hasattr(loaded, "__tensor_flatten__"):
        return loaded.as_subclass(torch.Tensor)
    # A wrapper has no memory of its own. Quantized ones can give what they stand for.
    dequantize = type(loaded).dequantize
    return None if dequantize is torch.Tensor.dequantize else _plain(dequantize(loaded))
