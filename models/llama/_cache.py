"""The keys and values of the tokens so far."""

import torch
from torch.nn import functional

import ttnn_ccl as ttnn

_BLOCK = 64  # Slots. Attention reads every slot, so the cache grows only as it is needed.


class KVCache:
    """The state of a batch of sequences.

    All of them fill the same slots at the same time. A shorter one starts with padding: slots
    that it never attends to, and that do not count as positions.
    """

    def __init__(self, layers: int, empty: ttnn.Tensor, padding: ttnn.Tensor) -> None:
        # Keys and values, each [batch, KV heads, slots, head_dim]. Growing gives each its own.
        self.layers = [(empty, empty)] * layers
        self.length = 0
        self.capacity = 0
        self._padding = padding  # [batch, 1]
        # The devices count for themselves, so that a trace need not be told where it is.
        self._next_slot = ttnn.from_torch(torch.tensor([0]), device=padding.device())

    def claim(self, count: int) -> None:
        """The host's part in taking the next `count` slots."""
        self.length += count
        self.reserve(self.length)

    def advance(self, count: int) -> tuple[ttnn.Tensor, ...]:
        """The devices' part in it, which follows.

        Returns:
            The slots, [count]; their positions, [batch, count]; and which slots each of them may
            attend to, [batch, count, capacity].
        """
        capacity = self.capacity

        def take(next_slot: torch.Tensor, padding: torch.Tensor) -> list[torch.Tensor]:
            every = torch.arange(capacity, device=next_slot.device)
            slots = next_slot + every[:count]
            next_slot += count
            # Padding attends to itself, because a softmax of nothing is NaN.
            own = slots[:, None]
            first = torch.minimum(padding, own)
            return [slots, own - first, (first[..., None] <= every) & (every <= own[..., None])]

        return ttnn.map_shards(take, self._next_slot, self._padding, batched=True)

    def reserve(self, slots: int) -> None:
        """Makes room for `slots` in all. Until they are used up, no shape or address changes."""
        if slots <= self.capacity:
            return
        capacity = -(-slots // _BLOCK) * _BLOCK

        def grow(*pair: torch.Tensor) -> list[torch.Tensor]:
            return [functional.pad(x, [0, 0, 0, capacity - x.shape[-2]]) for x in pair]

        for index, pair in enumerate(self.layers):
            keys, values = ttnn.map_shards(grow, *pair, batched=True)
            self.layers[index] = keys, values
        self.capacity = capacity
