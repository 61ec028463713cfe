#include "runtime/cuda/geometry.hpp"

namespace ttnn_ccl::cuda {

using kernels::cuda::kPackBytes;

Chunk in_bytes(const Chunk& chunk, DType dtype) {
  const std::int64_t size = element_size(dtype);
  const auto scaled = [&](const Window& window) {
    return Window{window.offset * size, window.run * size, window.stride * size};
  };
  return {chunk.count * size, scaled(chunk.input), scaled(chunk.output)};
}

std::int64_t address_bits(std::span<std::byte* const> shards) {
  std::int64_t bits = 0;
  for (const std::byte* shard : shards) bits |= bits_of(shard);
  return bits;
}

int access_bytes(const Chunk& bytes, std::int64_t address_bits) {
  if (bytes.count == 0) return kPackBytes;
  std::int64_t bits = address_bits | kPackBytes;
  for (const Window& window : {bytes.input, bytes.output}) {
    bits |= window.offset;
    if (window.run != bytes.count) bits |= window.run | window.stride;
  }
  return static_cast<int>(bits & -bits);
}

bool has_aligned_rows(const Launch& launch) {
  std::int64_t bits = address_bits(launch);
  for (const Epilogue& device : launch.epilogues) {
    if (device.width % 8 != 0) return false;
    bits |= bits_of(device.bias) | bits_of(device.residual) | bits_of(device.weight) |
            bits_of(device.y) | bits_of(device.quant);
  }
  return bits % kPackBytes == 0;
}

}  // namespace ttnn_ccl::cuda
