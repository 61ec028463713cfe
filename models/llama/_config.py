"""What config.json says about a model. transformers reads its old and new forms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import ROPE_INIT_FUNCTIONS, LlamaConfig

import ttnn_ccl as ttnn

from ._files import ModelFiles, summary

_ACTIVATIONS: dict[str, Callable[[ttnn.Tensor], ttnn.Tensor]] = {
    "silu": ttnn.silu,
    "swish": ttnn.silu,
    "relu": ttnn.relu,
    "gelu": ttnn.gelu,
    "gelu_new": partial(ttnn.gelu, fast_and_approximate_mode=True),
    "gelu_pytorch_tanh": partial(ttnn.gelu, fast_and_approximate_mode=True),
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
    activation: Callable[[ttnn.Tensor], ttnn.Tensor]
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
    generation = files.read_json("generation_config.json") or {}
    try:
        return _checked(LlamaConfig.from_dict(raw), generation)
    except Exception as error:  # transformers' validation raises many kinds.
        raise files.error(f"in config.json, {summary(error)}") from error


def _checked(config: Any, generation: dict[str, Any]) -> Config:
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
    frequencies, scale = _rope(config)
    eos = generation.get("eos_token_id", config.eos_token_id)
    return Config(
        **sizes,
        norm_epsilon=config.rms_norm_eps,
        activation=_ACTIVATIONS[config.hidden_act],
        attention_bias=config.attention_bias,
        mlp_bias=config.mlp_bias,
        tied=config.tie_word_embeddings,
        rope_frequencies=frequencies,
        rope_scale=scale,
        eos_ids=frozenset([eos] if isinstance(eos, int) else eos or ()),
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
    return frequencies, scale
