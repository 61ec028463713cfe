"""Rounding to bfloat8_b and bfloat4_b, bit for bit as ttnn's packer does.

Each run of 16 elements of a shard's row is a block, and shares its largest float32 exponent. An
element keeps a sign and 7 or 3 bits of magnitude. bfloat16 holds all such values, and stores them.
"""

import torch
from torch.nn import functional

from ttnn_ccl._base.dtypes import DataType
from ttnn_ccl._base.shards import Shards, mapped

BLOCK = 16
STORAGE = torch.bfloat16

_MAGNITUDE_BITS = {DataType.BFLOAT8_B: 7, DataType.BFLOAT4_B: 3}
# Elements at a time. The temporaries fit a CPU's cache, and outlast a GPU's launches.
_CPU_PIECE, _GPU_PIECE = 1 << 17, 1 << 23
_FRACTION_BITS = 23
_NOT_FINITE = 0xFF  # The exponent field of inf and NaN.


def quantize(source: Shards, dtype: DataType, target: Shards | None = None) -> Shards:
    """Rounds `source` to `dtype`, into new memory or into `target`, which may be `source`."""
    if target is None:
        target = empty_like(source, STORAGE)
    if isinstance(source, tuple) or isinstance(target, tuple) or source.ndim == 1:
        for shard, own in zip(source, target, strict=True):
            quantize_shard(shard, dtype, own)
    else:
        quantize_shard(source, dtype, target)  # Blocks lie within rows, so a stack is as a shard.
    return target


def quantize_shard(source: torch.Tensor, dtype: DataType, target: torch.Tensor) -> None:
    """Rounds `source`, of any dtype and strides, a piece at a time on the device of `target`."""
    limit = _CPU_PIECE if target.is_cpu else _GPU_PIECE
    if source.numel() > limit:
        # Cut between rows while there are several. `limit` is a whole number of blocks.
        dim = next(dim for dim, size in enumerate(source.shape) if size > 1)
        step = max(limit * source.shape[dim] // source.numel(), 1)
        for piece, own in zip(source.split(step, dim), target.split(step, dim), strict=True):
            quantize_shard(piece, dtype, own)
    elif source.numel():
        rows = torch.atleast_1d(source.detach()).to(target.device).float().contiguous()
        width = rows.shape[-1]
        if width % BLOCK:
            rows = functional.pad(rows, [0, -width % BLOCK])
        rounded = _round(rows.reshape(-1, BLOCK), _MAGNITUDE_BITS[dtype])
        with torch.inference_mode():  # The only mode in which tensors of any mode may be written.
            torch.atleast_1d(target).copy_(rounded.view(rows.shape)[..., :width])


def empty_like(shards: Shards, dtype: torch.dtype) -> Shards:
    return mapped(lambda each: each.new_empty(each.shape, dtype=dtype), shards)


def _round(blocks: torch.Tensor, bits: int) -> torch.Tensor:
    """The float32 `blocks`, [count, BLOCK], with magnitudes of `bits` bits."""
    fields = blocks.view(torch.int32) & (_NOT_FINITE << _FRACTION_BITS)
    shared = fields.amax(-1, keepdim=True) >> _FRACTION_BITS
    # The shared power of two is `scale * excess`, since 2^128 is beyond float32.
    scale = (shared.clamp(1, _NOT_FINITE - 1) << _FRACTION_BITS).view(torch.float32)
    is_finite = shared != _NOT_FINITE
    excess = 2.0 - is_finite.float()
    largest = (2.0**bits - 1) / is_finite.float()  # No bound, where inf has to pass.

    # Every product and quotient is by a power of two, so only trunc and round lose bits.
    x = blocks * fields.clamp_(max=1)  # Denormals count as zero.
    x.div_(scale).mul_(2.0**_FRACTION_BITS / excess).trunc_()  # The shifted significand.
    x.mul_(2.0 ** (bits - 1 - _FRACTION_BITS)).round_().clamp_(-largest, largest)
    x.add_(0.0)  # A zero is positive.
    return x.mul_(excess * 2.0 ** (1 - bits)).mul_(scale)
