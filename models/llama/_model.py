"""The transformer. Activations are replicated, and each block ends in one all_reduce."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

import ttnn_ccl as ttnn

from ._cache import KVCache
from ._checkpoint import Checkpoint
from ._config import read_config
from ._files import ModelFiles
from ._sharding import Layer, Weights

_DTYPES = (ttnn.float32, ttnn.bfloat16, ttnn.float16)
_WEIGHT_DTYPES = (*_DTYPES, ttnn.bfloat8_b, ttnn.bfloat4_b)
_PREFILL_CHUNK = 256  # Tokens. It bounds the memory that a long prompt's mask and scores take.


class _Step(NamedTuple):
    """All that the layers are told about the tokens of one forward pass."""

    tokens: ttnn.Tensor  # [batch, count]
    slots: ttnn.Tensor  # [count]
    cos: ttnn.Tensor  # [batch, 1, count, head_dim]
    sin: ttnn.Tensor  # The same, with the first half negated.
    mask: ttnn.Tensor  # [batch, 1, count, the cache's capacity]


class Llama:
    """A Llama-architecture checkpoint, sharded over all devices of a mesh.

    Args:
        model: A folder, or a name on the Hugging Face hub.
        mesh: Of any shape and size.
        dtype: Of the activations and the KV cache, and of the embedding, the norms and the biases.
        weight_dtype: Of the projections and the head. It may be a block float. By default `dtype`.
        topology: Of the collectives.
        fused: Whether a block's sum, residual add and norm are one `all_reduce_fused`. That is
            faster, and so the default, but it needs direct links.
        trace: Whether decoding replays a trace of its step. By default it does on a GPU,
            unless the mesh spans processes.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        mesh: ttnn.MeshDevice,
        *,
        dtype: ttnn.DataType = ttnn.float32,
        weight_dtype: ttnn.DataType | None = None,
        topology: ttnn.Topology | None = None,
        fused: bool | None = None,
        trace: bool | None = None,
    ) -> None:
        if not isinstance(mesh, ttnn.MeshDevice):
            raise ttnn.ArgumentTypeError(f"llama: mesh is {mesh!r}; use one from open_mesh_device")
        weight_dtype = dtype if weight_dtype is None else weight_dtype
        _check_dtype("dtype", dtype, _DTYPES)
        _check_dtype("weight_dtype", weight_dtype, _WEIGHT_DTYPES)
        is_direct = topology in (None, ttnn.Topology.Direct)
        if fused and not is_direct:
            raise ttnn.ArgumentError(
                f"llama: fused needs direct links, but the topology is {topology}"
            )
        files = ModelFiles(model)
        self._config = read_config(files)
        self._weights = Weights(Checkpoint(files), self._config, mesh, dtype, weight_dtype)
        self._mesh = mesh
        self._dtype = dtype
        self._topology = topology
        self._fused = is_direct if fused is None else fused
        self._is_traced = (
            mesh.backend == "cuda" and not mesh.is_distributed if trace is None else trace
        )
        self._rope_frequencies = self._own_copies(self._config.rope_frequencies.view(1, 1, 1, -1))

    @property
    def vocab_size(self) -> int:
        return self._config.vocab

    @property
    def context_length(self) -> int:
        """The most tokens that a sequence may have, its prompt included."""
        return self._config.context

    @property
    def eos_token_ids(self) -> frozenset[int]:
        return self._config.eos_ids

    def _prefill(self, prompts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, KVCache]:
        """The logits of the token after each prompt, and the cache to go on with."""
        longest = max(map(len, prompts))
        padding = [longest - len(prompt) for prompt in prompts]
        shape = (len(prompts), self._weights.kv_heads.size, 0, self._config.head_dim)
        empty = self._send(torch.empty(shape), self._dtype)
        cache = KVCache(
            self._config.layers, empty, self._own_copies(torch.tensor(padding)[:, None])
        )
        tokens = torch.tensor(
            [[0] * pad + [*ids] for pad, ids in zip(padding, prompts, strict=True)]
        )
        for chunk in tokens.split(_PREFILL_CHUNK, dim=1):
            logits = self._forward(chunk, cache)
        return logits, cache

    def _forward(self, tokens: torch.Tensor, cache: KVCache) -> torch.Tensor:
        """Appends `tokens`, [batch, count], and returns the next one's logits, [batch, vocab]."""
        cache.claim(tokens.shape[1])
        return self._read(self._logits(self._send(tokens), cache))

    def _logits(self, tokens: ttnn.Tensor, cache: KVCache) -> ttnn.Tensor:
        """One replica of the logits, in float32. A trace can hold all that this does."""
        replicas = ttnn.get_device_tensors(self._run(self._step(tokens, cache), cache))
        return ttnn.typecast(replicas[0], ttnn.float32)

    def _from_first_device(self, number: int) -> int:
        """The first device's `number`, which may differ from those of other processes."""
        first = ttnn.broadcast(self._send(torch.tensor(number)), 0)
        return int(ttnn.to_torch(ttnn.get_device_tensors(first)[0]))

    def _read(self, logits: ttnn.Tensor) -> torch.Tensor:
        return ttnn.to_torch(logits)[:, 0, : self._config.vocab]

    def _step(self, tokens: ttnn.Tensor, cache: KVCache) -> _Step:
        scale, dtype = self._config.rope_scale, getattr(torch, self._dtype.value)

        def rope_and_mask(
            positions: torch.Tensor, frequencies: torch.Tensor, visible: torch.Tensor
        ) -> list[torch.Tensor]:
            angles = positions[:, :, None, :, None] * frequencies
            cos, sin = (angles.cos() * scale).to(dtype), (angles.sin() * scale).to(dtype)
            mask = torch.full_like(visible, -torch.inf, dtype=dtype).masked_fill_(visible, 0)
            return [torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1), mask[:, :, None]]

        slots, positions, visible = cache.advance(tokens.shape[1])
        cos, sin, mask = ttnn.map_shards(
            rope_and_mask, positions, self._rope_frequencies, visible, batched=True
        )
        return _Step(tokens, slots, cos, sin, mask)

    def _send(self, tensor: torch.Tensor, dtype: ttnn.DataType | None = None) -> ttnn.Tensor:
        return ttnn.from_torch(tensor, dtype, device=self._mesh)

    def _own_copies(self, tensor: torch.Tensor) -> ttnn.Tensor:
        """Copies that are not marked as replicas, so map_shards need not compare their bytes."""
        return ttnn.from_callback(lambda _: tensor, device=self._mesh)

    @torch.inference_mode()  # Views are cheaper there, and a step is mostly small ops.
    def _run(self, step: _Step, cache: KVCache) -> ttnn.Tensor:
        """The forward pass proper. Nothing in it reads from the host or writes to it."""
        weights = self._weights
        norms = [*(layer.attention_norm for layer in weights.layers), weights.norm]
        x = self._sum(weights.embedding_term(step.tokens))
        h = self._norm(x, norms[0])
        for layer, kv, next_norm in zip(weights.layers, cache.layers, norms[1:], strict=True):
            h, x = self._end_block(self._attention(layer, h, *kv, step), x, layer.mlp_norm)
            h, x = self._end_block(self._mlp(layer, h), x, next_norm)
        logits = weights.head(ttnn.slice(h, [0, -1, 0], h.shape))
        return ttnn.all_gather(logits, dim=-1, topology=self._topology)

    def _end_block(
        self, term: ttnn.Tensor, x: ttnn.Tensor, weight: ttnn.Tensor
    ) -> tuple[ttnn.Tensor, ...]:
        """Adds the devices' terms to the residual stream `x`. Returns its norm, and itself."""
        if self._fused:
            return ttnn.all_reduce_fused(
                term,
                ttnn.AllReduceFusionOp.RESIDUAL_RMS_NORM,
                residual=x,
                norm_weight=weight,
                eps=self._config.norm_epsilon,
            )
        x = ttnn.add(x, self._sum(term))
        return self._norm(x, weight), x

    def _sum(self, term: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.all_reduce(term, topology=self._topology)

    def _norm(self, x: ttnn.Tensor, weight: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.rms_norm(x, epsilon=self._config.norm_epsilon, weight=weight)

    def _mlp(self, layer: Layer, x: ttnn.Tensor) -> ttnn.Tensor:
        on_gate = [self._config.activation]
        return layer.down(
            ttnn.multiply(layer.gate(x), layer.up(x), input_tensor_a_activations=on_gate)
        )

    def _attention(
        self, layer: Layer, x: ttnn.Tensor, keys: ttnn.Tensor, values: ttnn.Tensor, step: _Step
    ) -> ttnn.Tensor:
        inputs = layer.qkv(x), step.cos, step.sin, step.mask, step.slots, keys, values
        return layer.output(ttnn.map_shards(_attend, *inputs, batched=True))


def _check_dtype(name: str, dtype: object, allowed: Sequence[ttnn.DataType]) -> None:
    if dtype not in allowed:
        choices = ", ".join(f"ttnn_ccl.{each.value}" for each in allowed)
        raise ttnn.ArgumentError(f"llama: {name} is {dtype!r}; use {choices}")


def _attend(
    qkv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    mask: torch.Tensor,
    slots: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
) -> torch.Tensor:
    """Applies rope, writes the keys and the values to their slots, attends, and joins the heads.

    It is one function because, when decoding, an op's dispatch costs as much as its arithmetic.
    """
    kv_heads, _, head_dim = keys.shape[-3:]
    heads = torch.unflatten(qkv, -1, (-1, head_dim)).transpose(-3, -2)
    count, slots = heads.shape[-3], slots[0]
    qk, v = torch.split_with_sizes(heads, [count - kv_heads, kv_heads], -3)
    qk = (qk * cos).add_(qk.roll(head_dim // 2, -1).mul_(sin))
    q, k = torch.split_with_sizes(qk, [count - 2 * kv_heads, kv_heads], -3)
    keys.index_copy_(-2, slots, k)
    values.index_copy_(-2, slots, v)
    # torch's fused kernels take four dims, so the devices join the batch.
    q, keys, values, mask = [each.flatten(0, 1) for each in (q, keys, values, mask)]
    attended = functional.scaled_dot_product_attention(
        q, keys, values, mask, enable_gqa=q.shape[1] != kv_heads
    )
    return attended.transpose(1, 2).reshape(*qkv.shape[:-1], -1)
