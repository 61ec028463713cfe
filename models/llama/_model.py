"""The transformer. Each device computes some outputs of each product, and the next gathers them."""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

import ttnn_ccl as ttnn
from ttnn_ccl import invariant

from ._checkpoint import Checkpoint
from ._config import read_config
from ._files import ModelFiles
from ._sharding import Layer, Weights

_DTYPES = (ttnn.float32, ttnn.bfloat16, ttnn.float16)
_WEIGHT_DTYPES = (*_DTYPES, ttnn.bfloat8_b, ttnn.bfloat4_b)


class Llama:
    """A Llama-architecture checkpoint, sharded over all devices of a mesh.

    Of the arguments, only the model and the dtypes change any bit of its logits.

    Args:
        model: A folder, or a name on the Hugging Face hub.
        mesh: Of any shape and size.
        dtype: Of the activations and the KV cache, and of the embedding, the norms and the biases.
        weight_dtype: Of the projections and the head. It may be a block float. By default `dtype`.
        topology: Of the collectives.
        fused: Whether a block's last product also adds the residual, which is faster, and the
            default.
        trace: Whether decoding replays a trace of its step. By default it does where that is
            faster: within one process, on a GPU or for many steps of a small model and batch.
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
        files = ModelFiles(model)
        self._config = read_config(files)
        self._weights = Weights(Checkpoint(files), self._config, mesh, dtype, weight_dtype)
        self._mesh = mesh
        self._dtype = dtype
        self._topology = topology
        self._fused = fused is None or fused
        self._wants_trace = trace
        self._linear = partial(
            invariant.linear, epsilon=self._config.norm_epsilon, gather=True, topology=topology
        )
        self._rope = invariant.Rope(mesh, self._config.rope_frequencies, self._config.rope_scale)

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

    def _new_cache(self, sequences: int, capacity: int) -> invariant.KVCache:
        return invariant.KVCache(
            self._mesh,
            self._weights.heads,
            sequences=sequences,
            capacity=capacity,
            layers=self._config.layers,
            dtype=self._dtype,
            rope=self._rope,
        )

    def _send(self, ids: Sequence[int]) -> ttnn.Tensor:
        return ttnn.from_torch(np.array(ids, np.int64), device=self._mesh)

    @torch.inference_mode()  # Views are cheaper there, and a step is mostly small ops.
    def _forward(self, tokens: ttnn.Tensor, cache: invariant.KVCache, skip: int = 0) -> ttnn.Tensor:
        """The last layer's output for the claimed tokens after the first `skip`. It can be traced.

        Each device has its own columns of that, as of every activation.
        """
        x, layers = self._embed(tokens), self._weights.layers
        for index, layer in enumerate(layers):
            qkv = self._linear(x, layer.qkv, norm_weight=layer.attention_norm)
            h = invariant.attention(qkv, cache, index)
            if skip and layer is layers[-1]:
                x, h = x[skip:], h[skip:]
            x = self._add(x, h, layer.output)
            x = self._add(x, self._mlp(x, layer), layer.down)
        return x

    def _embed(self, tokens: ttnn.Tensor) -> ttnn.Tensor:
        x = invariant.embedding(tokens, self._weights.embedding)  # All devices but one have zeros.
        if padding := -self._config.hidden % self._mesh.get_num_devices():
            x = ttnn.pad(x, [(0, padding)])
        return ttnn.reduce_scatter(x, -1, topology=self._topology)

    def _mlp(self, x: ttnn.Tensor, layer: Layer) -> ttnn.Tensor:
        activation = self._config.activation
        return self._linear(x, layer.gate_and_up, norm_weight=layer.mlp_norm, activation=activation)

    def _add(self, x: ttnn.Tensor, h: ttnn.Tensor, weight: invariant.PackedWeight) -> ttnn.Tensor:
        """Ends a block, by adding the product of `h` and `weight` to the residual stream `x`."""
        if self._fused:
            return self._linear(h, weight, residual=x)
        return ttnn.add(self._linear(h, weight, dtype=ttnn.float32), x, dtype=self._dtype)

    def _logits(self, x: ttnn.Tensor) -> ttnn.Tensor:
        """On every device, the float32 logits for some rows of `_forward`'s result."""
        weights, vocab = self._weights, self._config.vocab
        logits = self._linear(x, weights.head, norm_weight=weights.norm, dtype=ttnn.float32)
        if self._mesh.get_num_devices() > 1:
            logits = ttnn.all_gather(logits, -1, topology=self._topology)
        return logits if logits.shape[-1] == vocab else logits[:, :vocab]


def _check_dtype(name: str, dtype: object, allowed: Sequence[ttnn.DataType]) -> None:
    if dtype not in allowed:
        choices = ", ".join(f"ttnn_ccl.{each.value}" for each in allowed)
        raise ttnn.ArgumentError(f"llama: {name} is {dtype!r}; use {choices}")
