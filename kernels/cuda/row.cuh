// The epilogue of a row of any width, by one block, in two passes that find the row in cache.
//
// Thread t takes the octets t, t + kRowThreads, ... of the row, so each warp keeps one of the
// running sums of squares. A block may have fewer threads only if the row is that short.
#pragma once

#include "kernels/cuda/epilogue.cuh"

namespace ttnn_ccl::kernels::cuda {

static_assert(kRowThreads == kSquareSums * 32);

/// The tree over each warp's `value`, in every thread. Warps that the block lacks count as zeros.
template <class Sum>
__device__ __forceinline__ Sum sum_over_warps(Sum value) {
  __shared__ Sum by_warp[kSquareSums];
  __syncthreads();  // The last row's sums have been read.
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  const unsigned warp = threadIdx.x % kSquareSums;
  return sum_over_lanes<1, kSquareSums>(warp < blockDim.x / 32 ? by_warp[warp] : Sum{0});
}

/// Starts bringing `bytes` into L2.
__device__ __forceinline__ void prefetch(const std::byte* from, std::int64_t bytes) {
  for (std::int64_t at = threadIdx.x * 128; from != nullptr && at < bytes; at += blockDim.x * 128) {
    asm volatile("prefetch.L2 [%0];" : : "l"(from + at));
  }
}

/// `sum` is the tensor that holds the row's sum, which may be `device.z`.
template <class Format>
__device__ __forceinline__ void finish_row(const Fusion& fusion, const Epilogue& device,
                                           std::int64_t row, const std::byte* sum, bool aligned) {
  const std::int64_t start = row * device.width * sizeof(typename Format::Stored);
  const auto columns = [&](std::int64_t base) {
    const std::int64_t first = base + threadIdx.x * 8;
    const std::int64_t left = device.width - first;
    return Columns{first, left < 0 ? 0 : (left < 8 ? static_cast<int>(left) : 8), aligned};
  };

  // float32 results need more precision in the sum than float32 has.
  using Sum = std::conditional_t<kIsNarrow<Format>, float, double>;
  Sum sum_of_squares = 0;
  for (std::int64_t base = 0; base < device.width; base += kRowThreads * 8) {
    const Columns at = columns(base);
    Octet z{};
    if (at.count > 0) {
      z = load_octet<Format>(sum + start, at);
      const Octet residual = device.residual ? load_octet<Format>(device.residual + start, at) : z;
      if (device.bias) {
        z = combine<ReduceType::Sum>(z,
                                     load_parameter<Format>(device.bias, fusion.float32_bias, at));
        round_octet<Format>(z);
      }
      if (device.residual) z = combine<ReduceType::Sum>(z, residual);
      store_octet(device.z + start, at, round_octet<Format>(z));
    }
    sum_of_squares += sum_over_lanes(Sum{sum_squares<Format>(z)});
  }
  if (device.weight == nullptr) return;

  const float multiplier = multiplier_for(fusion.quantization, scale_of(fusion, device));
  sum_of_squares = sum_over_warps(sum_of_squares);
  const float factor = kIsNarrow<Format>
                           ? narrow_inverse_rms(sum_of_squares, 1.0F / device.width, fusion.eps)
                           : inverse_rms(sum_of_squares, device.width, fusion.eps);
  for (std::int64_t base = 0; base < device.width; base += kRowThreads * 8) {
    const Columns at = columns(base);
    Octet z{};
    Octet weight{};
    if (at.count > 0) {
      z = load_octet<Format>(device.z + start, at);
      weight = load_parameter<Format>(device.weight, fusion.float32_weight, at);
    }
    store_norm<Format>(normalize(z, factor, weight), fusion.quantization, multiplier, fusion,
                       device, row * device.width, row, at);
  }
  if (fusion.quantization == Quantization::Nvfp4) {
    pad_scales(device.scales, scale_grid(fusion, device), row, threadIdx.x, blockDim.x);
  }
}

}  // namespace ttnn_ccl::kernels::cuda
