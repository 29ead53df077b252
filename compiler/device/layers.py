"""Reads layers back from a TensorRT network definition."""

from typing import Any

# Classes that are not simply "I" + the layer type + "Layer", ignoring case and underscores.
_IRREGULAR_CLASSES = {
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}

# Weights, and handles to other TensorRT objects.
_NOT_SETTINGS = frozenset(
    {"weights", "kernel", "bias", "shift", "scale", "power"}
    | {"attention", "conditional", "loop", "plugin", "name", "metadata", "num_ranks"}
    | {"num_inputs", "num_outputs", "precision", "precision_is_set", "compute_precision"}
    | {"padding_nd", "block_shape"}  # The first repeats pre_padding; the second raises if unset.
)

# The input that overrides each setting. TensorRT logs a complaint if such a setting is read.
_OVERRIDING_INPUTS = {
    "SHUFFLE": {"reshape_dims": 1},
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "RESIZE": {"shape": 1, "scales": 1},
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "TOPK": {"k": 1},
}

_ACTIVATION_PARAMETERS = {
    **dict.fromkeys(("LEAKY_RELU", "ELU", "THRESHOLDED_RELU"), ("alpha",)),
    **dict.fromkeys(("SELU", "SOFTPLUS", "CLIP", "HARD_SIGMOID", "SCALED_TANH"), ("alpha", "beta")),
}


def typed_layers(trt: Any, definition: Any) -> list[Any]:
    """Every layer as its concrete class; `get_layer` alone gives only the base `ILayer`."""
    classes = {name.lower(): name for name in dir(trt) if name.endswith("Layer")}
    layers = [definition.get_layer(index) for index in range(definition.num_layers)]
    for layer in layers:
        kind = layer_kind(layer)
        regular = classes.get(f"i{kind.replace('_', '').lower()}layer", "ILayer")
        layer.__class__ = getattr(trt, _IRREGULAR_CLASSES.get(kind, regular))
    return layers


def layer_kind(layer: Any) -> str:
    """The name of the layer's `LayerType`, such as "POOLING".

    Use this rather than `layer.type`, which activation and pooling layers override with their
    own operation.
    """
    base: Any = next(parent for parent in type(layer).__mro__ if parent.__name__ == "ILayer")
    return str(base.type.fget(layer).name)


def layer_attributes(layer: Any) -> dict[str, object]:
    """The settings of a layer from `typed_layers`, as plain data."""
    kind = layer_kind(layer)
    if kind == "ATTENTION_INPUT":
        return _read_all(layer.attention, ["norm_op", "causal_kind", "decomposable"])
    if kind == "ACTIVATION":
        return _read_all(layer, ["type", *_ACTIVATION_PARAMETERS.get(layer.type.name, ())])
    attributes = _read_all(layer, [name for name in dir(layer) if _is_setting(layer, kind, name)])
    return _trim_permutations(layer, attributes) if kind == "SHUFFLE" else attributes


def read_setting(layer: Any, name: str) -> Any:
    """One setting as plain data, or None if it is unset or this TensorRT lacks it."""
    try:
        return _plain(getattr(layer, name))
    except (AttributeError, RuntimeError, TypeError, ValueError):
        # Depending on the release, unset dimensions are None or fail when they are read.
        return None


def _read_all(layer: Any, names: list[str]) -> dict[str, object]:
    settings = {name: read_setting(layer, name) for name in names}
    return {name: value for name, value in settings.items() if value is not None}


def _is_setting(layer: Any, kind: str, name: str) -> bool:
    if name.startswith("_") or name in _NOT_SETTINGS or _is_overridden(layer, kind, name):
        return False
    if name == "type":
        return kind == "POOLING"
    if name == "scales":
        return read_setting(layer, "shape") is None
    return isinstance(getattr(type(layer), name, None), property)


def _is_overridden(layer: Any, kind: str, name: str) -> bool:
    index = _OVERRIDING_INPUTS.get(kind, {}).get(name)
    return index is not None and index < layer.num_inputs and layer.get_input(index) is not None


def _plain(value: Any) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__members__"):
        return str(value.name)
    return tuple(_plain(value[index]) for index in range(len(value)))


def _trim_permutations(layer: Any, attributes: dict[str, Any]) -> dict[str, object]:
    """Cuts permutations, which always have 8 entries, to the rank, and drops identities."""
    tensors = {"first_transpose": layer.get_input(0), "second_transpose": layer.get_output(0)}
    for name, tensor in tensors.items():
        order = attributes.pop(name, ())
        if order != tuple(range(len(order))):
            attributes[name] = order[: len(read_setting(tensor, "shape") or order)]
    if "reshape_dims" not in attributes and layer.num_inputs == 1:
        attributes.pop("zero_is_placeholder", None)
    return attributes
