"""The keys and values of the tokens so far."""

from collections.abc import Sequence

import torch
from torch.nn import functional

import ttnn_ccl as ttnn

_BLOCK = 64  # Slots. Attention reads every slot, so the cache grows only as it is needed.


class KVCache:
    """The state of a batch of sequences.

    All of them fill the same slots at the same time. A shorter one starts with padding: slots
    that it never attends to, and that do not count as positions.
    """

    def __init__(self, layers: int, empty: ttnn.Tensor, padding: Sequence[int]) -> None:
        # Keys and values, each [batch, KV heads, slots, head_dim]. Growing gives each its own.
        self.layers = [(empty, empty)] * layers
        self._padding = torch.tensor(padding)[:, None]
        self._length = 0
        self._capacity = 0

    def advance(self, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Takes the next `count` slots.

        Returns:
            The slots, [count]; their positions, [batch, count]; and which slots each of them may
            attend to, [batch, count, capacity].
        """
        self.reserve(self._length + count)
        slots = torch.arange(self._length, self._length + count)
        self._length += count
        # Padding attends to itself, because a softmax of nothing is NaN.
        first = torch.minimum(self._padding, slots)
        every = torch.arange(self._capacity)
        return slots, slots - first, (first[..., None] <= every) & (every <= slots[:, None])

    def reserve(self, slots: int) -> None:
        """Makes room for `slots` in all. Until they are used up, no shape or address changes."""
        if slots <= self._capacity:
            return
        capacity = -(-slots // _BLOCK) * _BLOCK

        def grow(*pair: torch.Tensor) -> list[torch.Tensor]:
            return [functional.pad(x, [0, 0, 0, capacity - x.shape[-2]]) for x in pair]

        for index, pair in enumerate(self.layers):
            keys, values = ttnn.map_shards(grow, *pair, batched=True)
            self.layers[index] = keys, values
        self._capacity = capacity
