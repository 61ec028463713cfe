"""How a Llama is split over the devices of a mesh, taken in row-major order.

    weight                split by     a device computes
    embedding             token        its own tokens' rows, and zeros; all_reduce sums them
    q, k, v               head         its own heads, and holds their KV cache
    attention's output    head         a term of the output; all_reduce sums them
    gate, up              feature      its own features
    down                  feature      a term of the output; all_reduce sums them
    head                  token        its own tokens' logits; all_gather joins them
    norms                 nothing      the same as every other device

No size needs to divide: short shards are padded with zeros, which add nothing to any sum. All
shards then have one shape, and one torch call serves the whole mesh.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional

import ttnn_ccl as ttnn

from ._checkpoint import Checkpoint
from ._config import Config


class Split(NamedTuple):
    """Device d holds `parts[d]` of a dim of `total` entries, padded to `size`."""

    total: int
    size: int
    parts: list[range]

    def times(self, factor: int) -> "Split":
        """The same split, where each entry is `factor` entries."""
        parts = [range(part.start * factor, part.stop * factor) for part in self.parts]
        return Split(self.total * factor, self.size * factor, parts)


def split_evenly(total: int, devices: int) -> Split:
    size = -(-total // devices)
    return Split(total, size, [range(total)[d * size : (d + 1) * size] for d in range(devices)])


def split_heads(heads: int, kv_heads: int, devices: int) -> tuple[Split, Split]:
    """The query heads and the KV heads. A query head is always beside the KV head that it reads."""
    group = heads // kv_heads
    if devices <= kv_heads:
        kv = split_evenly(kv_heads, devices)
        return kv.times(group), kv
    # Several devices hold the same KV head, and share out its queries. Any left over hold none.
    shares = split_evenly(group, devices // kv_heads)
    queries, kvs = [], []
    for head in range(kv_heads):
        queries += [range(heads)[head * group :][part.start : part.stop] for part in shares.parts]
        kvs += [range(head, head + 1)] * len(shares.parts)
    idle = [range(0)] * (devices - len(kvs))
    return Split(heads, shares.size, queries + idle), Split(kv_heads, 1, kvs + idle)


class Linear(NamedTuple):
    weight: ttnn.Tensor  # [outputs, inputs]
    bias: ttnn.Tensor | None = None

    def __call__(self, x: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.linear(x, self.weight, bias=self.bias, transpose_b=True)


@dataclass(frozen=True)
class Layer:
    attention_norm: ttnn.Tensor
    qkv: Linear
    output: Linear
    mlp_norm: ttnn.Tensor
    gate: Linear
    up: Linear
    down: Linear


class Weights:
    """A checkpoint on a mesh. It is read a shard at a time."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: Config,
        mesh: ttnn.MeshDevice,
        dtype: ttnn.DataType,
        weight_dtype: ttnn.DataType,
    ) -> None:
        devices = mesh.get_num_devices()
        self.heads, self.kv_heads = split_heads(config.heads, config.kv_heads, devices)
        self._features = split_evenly(config.intermediate, devices)
        self._tokens = split_evenly(config.vocab, devices)
        self._first_token = ttnn.from_callback(
            lambda device: torch.tensor(device * self._tokens.size), device=mesh
        )

        load = _Loader(checkpoint, config.hidden, mesh, dtype, weight_dtype)
        table, head = checkpoint.embedding_and_head(config.tied)
        self.head = load.by_outputs({head: self._tokens}, bias=False)
        if table == head and weight_dtype is dtype:
            self.embedding = self.head.weight
        else:  # Its rows become activations.
            load_table = replace(load, weight_dtype=dtype)
            self.embedding = load_table.by_outputs({table: self._tokens}, bias=False).weight
        self.norm = load.norm("model.norm")
        self.layers = [self._layer(load, config, f"model.layers.{n}") for n in range(config.layers)]
        checkpoint.check_all_read()

    def _layer(self, load: "_Loader", config: Config, name: str) -> Layer:
        q, kv = self.heads.times(config.head_dim), self.kv_heads.times(config.head_dim)
        attention, mlp = f"{name}.self_attn", f"{name}.mlp"
        qkv = {f"{attention}.q_proj": q, f"{attention}.k_proj": kv, f"{attention}.v_proj": kv}
        return Layer(
            attention_norm=load.norm(f"{name}.input_layernorm"),
            qkv=load.by_outputs(qkv, config.attention_bias),
            output=load.by_inputs(f"{attention}.o_proj", q, config.attention_bias),
            mlp_norm=load.norm(f"{name}.post_attention_layernorm"),
            gate=load.by_outputs({f"{mlp}.gate_proj": self._features}, config.mlp_bias),
            up=load.by_outputs({f"{mlp}.up_proj": self._features}, config.mlp_bias),
            down=load.by_inputs(f"{mlp}.down_proj", self._features, config.mlp_bias),
        )

    def embedding_term(self, tokens: ttnn.Tensor) -> ttnn.Tensor:
        """Each device's term of the embedding of `tokens`."""

        def clamp(wanted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            rows = wanted.clamp(0, self._tokens.size - 1)
            return rows, (rows == wanted)[..., None]

        wanted = ttnn.subtract(tokens, self._first_token)
        rows, is_own = ttnn.map_shards(clamp, wanted, batched=True)
        return ttnn.multiply(ttnn.embedding(rows, self.embedding), is_own)


@dataclass(frozen=True)
class _Loader:
    checkpoint: Checkpoint
    hidden: int
    mesh: ttnn.MeshDevice
    dtype: ttnn.DataType
    weight_dtype: ttnn.DataType

    def norm(self, name: str) -> ttnn.Tensor:
        whole = self.checkpoint.read(f"{name}.weight", [self.hidden], range(self.hidden))
        return self._place(self.dtype, lambda _: whole)

    def by_outputs(self, splits: dict[str, Split], bias: bool) -> Linear:
        """The named projections, fused into one. Each device computes some of their outputs."""

        def fused(kind: str, dtype: ttnn.DataType, *inputs: int) -> ttnn.Tensor:
            def shard_of(device: int) -> torch.Tensor:
                parts = [
                    self._shard(f"{name}.{kind}", [split.total, *inputs], 0, split, device)
                    for name, split in splits.items()
                ]
                return torch.cat(parts)

            return self._place(dtype, shard_of)

        weight = fused("weight", self.weight_dtype, self.hidden)
        return Linear(weight, fused("bias", self.dtype) if bias else None)

    def by_inputs(self, name: str, split: Split, bias: bool) -> Linear:
        """A projection of which each device computes a term, from some of its inputs."""
        shard_of = partial(self._shard, f"{name}.weight", [self.hidden, split.total], 1, split)
        weight = self._place(self.weight_dtype, shard_of)
        if not bias:
            return Linear(weight)
        whole = self.checkpoint.read(f"{name}.bias", [self.hidden], range(self.hidden))
        # Only the first term has the bias, so that the sum has it once.
        terms = self._place(self.dtype, lambda d: torch.zeros_like(whole) if d else whole)
        return Linear(weight, terms)

    def _shard(
        self, name: str, shape: list[int], dim: int, split: Split, device: int
    ) -> torch.Tensor:
        part = self.checkpoint.read(name, shape, split.parts[device], dim)
        later_dims = [0, 0] * (len(shape) - 1 - dim)
        return functional.pad(part, [*later_dims, 0, split.size - part.shape[dim]])

    def _place(self, dtype: ttnn.DataType, shard_of: Callable[[int], torch.Tensor]) -> ttnn.Tensor:
        return ttnn.from_callback(shard_of, dtype, device=self.mesh)
