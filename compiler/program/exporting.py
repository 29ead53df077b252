"""Exporting the caller's module, and saying where in their code that fails."""

import inspect
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from compiler.base.errors import InputError
from compiler.base.fingerprint import is_installed
from compiler.program.modes import compiling_modes
from compiler.program.private import tree_functions
from compiler.program.untouched import untouched

Call = tuple[tuple[Any, ...], dict[str, Any]]
OWN_FOLDER = Path(__file__).parents[1]
CAUSE_LENGTH = 600
REMEDIES = {
    "data-dependent": (
        "Export cannot follow a choice that depends on a tensor's values. Use torch.where or "
        'torch.cond, or let torch.compile(model, backend="trtviz") split the model there.'
    ),
    "Cache'>": "Set use_cache=False, or register the cache's class as a pytree node.",
    "not a known type": "Return tensors in tuples, lists or dicts, or register that type.",
    "Constraints violated": "Change dynamic_shapes, or the code that fixes the size.",
    "dynamic_shapes": "Give dynamic_shapes in the form that torch.export.export takes.",
}
"""By a phrase in torch's message."""
REMEDY = (
    "Check that the model runs on example_inputs. If it does, rewrite that part, or use "
    'torch.compile(model, backend="trtviz"), which runs it in Python.'
)


def export_module(
    module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any = None
) -> ExportedProgram:
    """The program shares the module's tensors. The module and the inputs are left as they were."""
    args, kwargs = _distinct(_call_of(module, example_inputs), set())
    with untouched(module, args, kwargs), _tracing_modes(module, (args, kwargs)):
        try:
            return torch.export.export(
                module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
            )
        except Exception as error:
            raise InputError(_failure(module, error)) from error


@contextmanager
def _tracing_modes(module: torch.nn.Module, call: Call) -> Iterator[None]:
    """Of the caller's modes, those without which ``forward`` could not run on these tensors."""
    tensors = [*module.parameters(), *module.buffers(), *_tensors_in(call)]
    device = torch.get_default_device()
    with compiling_modes(torch.get_default_dtype()), ExitStack() as stack:
        if device.type != "cpu" and any(x.device.type == device.type for x in tensors):
            stack.enter_context(device)
        if any(x.is_inference() for x in tensors):
            stack.enter_context(torch.inference_mode())
        yield


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple):  # named tuples are registered as one
        yield from (x for item in value for x in _tensors_in(item))
    elif functions := tree_functions(type(value)):
        yield from _tensors_in(tuple(functions.flatten_fn(value)[0]))


def cause_of(error: BaseException) -> str:
    """The first paragraph of one of torch's long messages."""
    paragraph = str(error).strip().partition("\n\n")[0]
    text = re.sub(r" For more information, run with TORCH_LOGS=\S+", "", paragraph)
    return f"{type(error).__name__}: {' '.join(text.split())[:CAUSE_LENGTH].rstrip('.')}"


def is_torchs(file: str) -> bool:
    return Path(file).is_relative_to(Path(torch.__file__).parent)


def _call_of(module: torch.nn.Module, given: Any) -> Call:
    """The first reading of ``given`` that ``forward`` can be called with."""
    signature, problems = inspect.signature(module.forward), []
    for args, kwargs in _readings(given):
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            problems.append(error)
        else:
            return args, kwargs
    raise InputError(
        f"example_inputs do not fit {type(module).__name__}.forward"
        f"({', '.join(signature.parameters)}): {problems[0]}. Give a tuple of its arguments, or a "
        "dict of them by name."
    )


def _readings(given: Any) -> Iterator[Call]:
    match given:
        case [tuple() as args, Mapping() as kwargs]:
            yield args, dict(kwargs)
    if isinstance(given, Mapping):
        yield (), dict(given)
    if type(given) in (tuple, list):
        yield tuple(given), {}
    if type(given) is not tuple:
        yield (given,), {}


def _distinct(value: Any, seen: set[int]) -> Any:
    """With a tensor of its own in each place: export takes a repeated tensor for one input."""
    if isinstance(value, torch.Tensor):
        is_repeated = id(value) in seen
        seen.add(id(value))
        return value.detach().clone() if is_repeated else value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_distinct(item, seen) for item in value))
    if functions := tree_functions(type(value)):
        items, context = functions.flatten_fn(value)
        return functions.unflatten_fn([_distinct(item, seen) for item in items], context)
    if isinstance(value, Mapping):  # a tokenizer's output, which export does not take
        return {key: _distinct(item, seen) for key, item in value.items()}
    return value


def _failure(module: torch.nn.Module, error: Exception) -> str:
    remedy = next((text for phrase, text in REMEDIES.items() if phrase in str(error)), REMEDY)
    place = _place(error) or _place_of_forward(module)
    return f"Cannot export {type(module).__name__}{place}. {cause_of(error)}. {remedy}"


def _place(error: BaseException | None) -> str:
    """The innermost line of the user's own, and the library's line that it led to."""
    frames: list[traceback.FrameSummary] = []
    while error is not None and not frames:
        stack = [*traceback.extract_tb(error.__traceback__), *getattr(error, "real_stack", ())]
        frames = [frame for frame in stack if _is_the_models(frame.filename, frame.name)]
        error = error.__cause__ or error.__context__
    if not frames:
        return ""
    own = next((f for f in reversed(frames) if not is_installed(f.filename)), frames[-1])
    inner = "" if own is frames[-1] else f", which leads to {_described(frames[-1])}"
    return f": it fails at {_described(own)}{inner}"


def _is_the_models(file: str, function: str) -> bool:
    if (file, function) == ("<string>", "<lambda>"):  # what make_fx wraps a model in
        return False
    is_typed = file == "<stdin>" or file.startswith(("<string", "<ipython", "<python-input"))
    is_python = Path(file).is_relative_to(Path(traceback.__file__).parent) and not is_installed(
        file
    )
    is_ours = Path(file).is_relative_to(OWN_FOLDER)
    return is_typed or not (file.startswith("<") or is_torchs(file) or is_python or is_ours)


def _described(frame: traceback.FrameSummary) -> str:
    code = f" (`{frame.line}`)" if frame.line else ""
    return f"{frame.filename}:{frame.lineno} in {frame.name}{code}"


def _place_of_forward(module: torch.nn.Module) -> str:
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    if code is None or not _is_the_models(code.co_filename, code.co_name):
        return ""
    return f", whose forward is at {code.co_filename}:{code.co_firstlineno}"
