"""Architectures that other people wrote: one small model of each family in three libraries.

Weights are seeded and random, so nothing is downloaded. A model that cannot be made small, run or
exported is no case: ``make`` or ``export`` raises.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

MOST_PARAMETERS = 90e6


@dataclass
class Case:
    module: nn.Module
    inputs: tuple[Any, ...]
    other_inputs: tuple[Any, ...] = ()
    """Inputs of other sizes, for the dynamic form."""


class Flat(nn.Module):
    """Takes tensors in the order of ``names``, and gives the tensors of any result as a tuple."""

    def __init__(self, model: nn.Module, names: list[str] | None = None, **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.names:
            result = self.model(**dict(zip(self.names, tensors)), **self.fixed)
        else:
            result = self.model(*tensors)
        return tuple(x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor))


# timm: the first model of each family whose name suggests that it is small.

SMALL_WORDS = (
    *("zepto", "atto", "femto", "pico", "nano", "xxs", "tiny"),
    *("_ti", "_xs", "_b0", "small", "_s", "18"),
)


def timm_names() -> list[str]:
    import timm

    def rank(name: str) -> tuple[int, int]:
        hits = [i for i, word in enumerate(SMALL_WORDS) if word in name]
        return (hits[0] if hits else len(SMALL_WORDS), len(name))

    families = (
        timm.list_models(module=module, exclude_filters="test_*") for module in timm.list_modules()
    )
    return sorted(min(names, key=rank) for names in families if names)


def timm_case(name: str) -> Case:
    import timm

    model = timm.create_model(name, num_classes=100)
    shape = model.pretrained_cfg.get("input_size", (3, 224, 224))
    return Case(Flat(model), (torch.randn(2, *shape),), (torch.randn(3, *shape),))


TORCHVISION = {
    "3 224 224": """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet
        maxvit_t mnasnet0_5 mobilenet_v3_small regnet_y_400mf resnext50_32x4d shufflenet_v2_x0_5
        squeezenet1_1 swin_v2_t vit_b_32 deeplabv3_mobilenet_v3_large fcn_resnet50
        lraspp_mobilenet_v3_large""",
    "3 299 299": "inception_v3",
    "3 16 112 112": "mc3_18 r2plus1d_18 r3d_18",
    "3 16 224 224": "mvit_v2_s s3d swin3d_t",
    "3 128 128": "raft_small",
    "3 320 320": """fasterrcnn_mobilenet_v3_large_320_fpn fcos_resnet50_fpn
        keypointrcnn_resnet50_fpn maskrcnn_resnet50_fpn retinanet_resnet50_fpn ssd300_vgg16
        ssdlite320_mobilenet_v3_large""",
}
TORCHVISION_SHAPES = {
    name: tuple(map(int, shape.split()))
    for shape, names in TORCHVISION.items()
    for name in names.split()
}


def torchvision_case(name: str) -> Case:
    from torchvision import models

    builder, shape = models.get_model_builder(name), TORCHVISION_SHAPES[name]
    options = (
        {"weights_backbone": None}
        if "weights_backbone" in inspect.signature(builder).parameters
        else {}
    )
    count = 2 if name.startswith("raft") else 1
    inputs, others = (tuple(torch.rand(batch, *shape) for _ in range(count)) for batch in (2, 3))
    return Case(Flat(builder(weights=None, **options)), inputs, others)


# transformers: the base model of each type, with its configuration shrunk.

SHRUNK = {
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers num_experts_per_tok depth""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_local_experts num_experts
        n_routed_experts""",
    32: "head_dim d_kv",
    128: "hidden_size d_model n_embd embed_dim dim embedding_size emb_dim word_embed_proj_dim",
    256: """intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner
        moe_intermediate_size shared_expert_intermediate_size hidden_dim""",
}


def transformers_names() -> list[str]:
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    return sorted(MODEL_MAPPING_NAMES)


def shrink(config: Any) -> None:
    for size, keys in SHRUNK.items():
        for key in keys.split():
            if type(vars(config).get(key)) is int and getattr(config, key) > size:
                setattr(config, key, size)
    if isinstance(vars(config).get("layer_types"), list) and "num_hidden_layers" in vars(config):
        kinds = list(dict.fromkeys(config.layer_types))
        config.layer_types = (kinds * 2)[: config.num_hidden_layers]
    for key in config.sub_configs:
        if hasattr(getattr(config, key, None), "sub_configs"):
            shrink(getattr(config, key))


def transformers_inputs(model: nn.Module, batch: int, length: int) -> dict[str, torch.Tensor]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", None) or config
    kind, inputs = model.main_input_name, {}
    if kind == "input_ids":
        inputs["input_ids"] = torch.randint(5, 30, (batch, length))
        if "attention_mask" in takes:
            inputs["attention_mask"] = torch.ones(batch, length, dtype=torch.long)
            inputs["attention_mask"][-1, -3:] = 0
    if kind == "pixel_values" or (
        kind == "input_ids" and hasattr(model, "get_text_features") and "pixel_values" in takes
    ):
        size = getattr(vision, "image_size", None) or 224
        size = (size, size) if isinstance(size, int) else tuple(size)
        frames = (vision.num_frames,) if hasattr(vision, "num_frames") else ()
        inputs["pixel_values"] = torch.randn(
            batch, *frames, getattr(vision, "num_channels", 3), *size
        )
    if kind == "input_values":
        inputs["input_values"] = torch.randn(batch, 400 * length)
    if kind == "input_features":
        inputs["input_features"] = torch.randn(
            batch, config.num_mel_bins, 2 * config.max_source_positions
        )
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = torch.randint(5, 30, (batch, length - 4))
    return inputs


def transformers_case(name: str) -> Case:
    import transformers

    config = transformers.AutoConfig.for_model(name)
    shrink(config)
    with torch.device("meta"):
        count = sum(p.numel() for p in transformers.AutoModel.from_config(config).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError("it stays large when shrunk")
    model = transformers.AutoModel.from_config(config).float()
    inputs, others = transformers_inputs(model, 2, 24), transformers_inputs(model, 3, 37)
    fixed = (
        {"use_cache": False} if "use_cache" in inspect.signature(model.forward).parameters else {}
    )
    return Case(Flat(model, list(inputs), **fixed), tuple(inputs.values()), tuple(others.values()))


LIBRARIES = {
    "timm": (timm_names, timm_case),
    "torchvision": (lambda: sorted(TORCHVISION_SHAPES), torchvision_case),
    "transformers": (transformers_names, transformers_case),
}


def names(*libraries: str) -> list[str]:
    return [
        f"{library}.{name}"
        for library in libraries or LIBRARIES
        for name in LIBRARIES[library][0]()
    ]


def enliven(case: Case) -> None:
    """Initial weights hide faults: zeroed branches give nothing, and unset statistics little."""
    with torch.no_grad():
        for parameter in case.module.parameters():
            if parameter.is_floating_point() and parameter.numel() and parameter.abs().max() < 1e-4:
                parameter.normal_(0, 0.05)
        norms = [m for m in case.module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        case.module(*case.inputs)
        for norm in norms:
            norm.eval()
            if norm.running_var is not None:  # a margin keeps the net from magnifying rounding
                norm.running_var.add_(0.3 * norm.running_var.mean())


def make(name: str) -> Case:
    library, _, model = name.partition(".")
    torch.manual_seed(0)
    case = LIBRARIES[library][1](model)
    if sum(p.numel() for p in case.module.parameters()) > MOST_PARAMETERS:
        raise ValueError("it is too large")
    case.module.eval()
    enliven(case)
    return case


def export(case: Case, dynamic: bool = False) -> torch.export.ExportedProgram:
    """In the dynamic form, every axis whose size differs in ``other_inputs`` is dynamic."""
    shapes = None
    if dynamic:
        pairs = zip(case.inputs, case.other_inputs)
        shapes = (
            tuple(
                {i: Dim.DYNAMIC for i in range(a.ndim) if a.shape[i] != b.shape[i]}
                for a, b in pairs
            ),
        )
    return torch.export.export(case.module, case.inputs, dynamic_shapes=shapes)
