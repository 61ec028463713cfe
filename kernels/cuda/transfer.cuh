// One step of a program on one piece of its chunk, with all that the loops need looked up.
#pragma once

#include "kernels/cuda/concurrent.hpp"
#include "kernels/cuda/pack.cuh"

namespace ttnn_ccl::kernels::cuda {

/// A FlatOperand with its address: that of a shard, or of a slot in the first set.
struct alignas(16) Operand {
  std::byte* base;
  FlatOperand flat;

  __device__ bool is_slot() const { return flat.buffer >= Buffer::Staging; }
  __device__ bool is_partial() const { return flat.buffer == Buffer::Partial; }
};

struct Transfer {
  const Operand* operands;  ///< The sources, and then the destinations.
  int sources;
  int destinations;
  Window input;  ///< The chunk's, in bytes.
  Window output;
  std::int64_t begin;  ///< The piece's first byte in the chunk.
  int slot_set_offset;
  /// A pack's partial results fill several packs. They lie this far apart, so that the accesses of
  /// neighbouring threads are adjacent.
  int slot_bytes;
  int thread;  ///< Of the `threads` that share the work.
  int threads;

  /// The address of byte `at` of the piece, given its offset in the shards.
  __device__ std::byte* address(const Operand& operand, int at, std::int64_t in_shard) const {
    return operand.base + (operand.is_slot() ? slot_set_offset + at : in_shard);
  }
  __device__ const Operand& destination(int i) const { return operands[sources + i]; }
};

}  // namespace ttnn_ccl::kernels::cuda
