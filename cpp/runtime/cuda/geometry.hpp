// A launch in the terms of the CUDA kernels: bytes, and the widest access that is safe.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/launch.hpp"
#include "runtime/launch.hpp"

namespace ttnn_ccl::cuda {

Chunk in_bytes(const Chunk& chunk, DType dtype);

inline std::int64_t bits_of(const void* address) {
  return reinterpret_cast<std::intptr_t>(address);
}

/// The bits of all shards' addresses, or-ed together.
std::int64_t address_bits(std::span<std::byte* const> shards);
inline std::int64_t address_bits(const Launch& launch) {
  return address_bits(launch.inputs) | address_bits(launch.outputs);
}

/// The largest power of two, up to a pack, to which every row of `bytes` is aligned in every shard.
int access_bytes(const Chunk& bytes, std::int64_t address_bits);

/// Whether every row of every tensor of a fused launch starts on a pack and has whole octets.
bool has_aligned_rows(const Launch& launch);

/// Calls `use` with the smallest capacity of a kernel's argument that has room for `entries`, or
/// the largest.
template <class Use>
void with_capacity(std::size_t entries, const Use& use) {
  if (entries <= kernels::cuda::kSmallMesh) {
    use(std::integral_constant<int, kernels::cuda::kSmallMesh>{});
  } else {
    use(std::integral_constant<int, kernels::cuda::kLargeMesh>{});
  }
}

template <class Use>
void with_capacity(const Launch& launch, const Use& use) {
  with_capacity(std::max(launch.inputs.size(), launch.chunks.size()), use);
}

}  // namespace ttnn_ccl::cuda
