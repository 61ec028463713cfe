"""What config.json says about a model. transformers reads its old and new forms."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from transformers import ROPE_INIT_FUNCTIONS, LlamaConfig

from ._files import ModelFiles, summary

_ACTIVATIONS = {  # transformers' names, and ours.
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_approx",
    "gelu_pytorch_tanh": "gelu_approx",
}
# Within the context, none of these changes its frequencies as the sequence grows.
_ROPE_TYPES = ("default", "llama3", "linear", "dynamic", "yarn")
_SIZES = {
    "vocab": "vocab_size",
    "hidden": "hidden_size",
    "intermediate": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "context": "max_position_embeddings",
}


@dataclass(frozen=True)
class Config:
    vocab: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_epsilon: float
    activation: str
    attention_bias: bool
    mlp_bias: bool
    tied: bool
    rope_frequencies: torch.Tensor  # Radians a position, for each of a head's pairs of elements.
    rope_scale: float
    eos_ids: frozenset[int]


def read_config(files: ModelFiles) -> Config:
    raw = files.read_json("config.json") or {}
    if raw.get("model_type") != "llama":
        raise files.error(f"it is not a Llama: model_type is {raw.get('model_type')!r}")
    if raw.get("quantization_config"):
        raise files.error("it is quantised; use a checkpoint with float weights")
    eos_ids = _generation_eos_ids(files)
    try:
        return _checked(LlamaConfig.from_dict(raw), eos_ids)
    except Exception as error:  # transformers' validation raises many kinds.
        raise files.error(f"in config.json, {summary(error)}") from error


def _generation_eos_ids(files: ModelFiles) -> frozenset[int] | None:
    """The ids with which generation_config.json overrules config.json, if it does."""
    generation = files.read_json("generation_config.json") or {}
    try:
        return _eos_ids(generation["eos_token_id"]) if "eos_token_id" in generation else None
    except ValueError as error:
        raise files.error(f"in generation_config.json, {error}") from error


def _eos_ids(value: object) -> frozenset[int]:
    ids: list[Any] = value if isinstance(value, list) else [] if value is None else [value]
    if any(type(each) is not int for each in ids):
        raise ValueError(f"eos_token_id is {value!r}; use an integer or a list of them")
    return frozenset(ids)


def _checked(config: Any, eos_ids: frozenset[int] | None) -> Config:
    sizes = {name: getattr(config, key) for name, key in _SIZES.items()}
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{_SIZES[name]} is {size}; it must be positive")
    if sizes["heads"] % sizes["kv_heads"]:
        raise ValueError(
            f"{sizes['heads']} heads are not a multiple of {sizes['kv_heads']} KV heads"
        )
    if config.hidden_act not in _ACTIVATIONS:
        raise ValueError(f"hidden_act is {config.hidden_act!r}; use {', '.join(_ACTIVATIONS)}")
    if not 0 <= config.rms_norm_eps < math.inf:
        raise ValueError(f"rms_norm_eps is {config.rms_norm_eps}; use a finite number, 0 or more")
    frequencies, scale = _rope(config)
    return Config(
        **sizes,
        norm_epsilon=config.rms_norm_eps,
        activation=_ACTIVATIONS[config.hidden_act],
        attention_bias=config.attention_bias,
        mlp_bias=config.mlp_bias,
        tied=config.tie_word_embeddings,
        rope_frequencies=frequencies,
        rope_scale=scale,
        eos_ids=_eos_ids(config.eos_token_id) if eos_ids is None else eos_ids,
    )


def _rope(config: Any) -> tuple[torch.Tensor, float]:
    kind = config.rope_parameters["rope_type"]
    if kind not in _ROPE_TYPES:
        raise ValueError(f"rope_type is {kind!r}; use {', '.join(_ROPE_TYPES)}")
    if kind == "default":
        exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32) / config.head_dim
        frequencies, scale = 1.0 / config.rope_parameters["rope_theta"] ** exponents, 1.0
    else:
        frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config)
    if 2 * len(frequencies) != config.head_dim:
        raise ValueError(f"rope turns {len(frequencies)} pairs; head_dim is {config.head_dim}")
    if not (frequencies.isfinite().all() and math.isfinite(scale)):
        raise ValueError(f"the rope parameters {config.rope_parameters} give no finite angles")
    return frequencies, scale
