// One row of a fused all-reduce's epilogue, by one block, in two passes that find the row in cache.
//
// Thread t takes the octets t, t + kRowThreads, ... of the row. That fixes the order of the sum of
// squares: a block may have fewer threads only if the row is too short to need them.
#pragma once

#include <cuda_fp8.h>

#include "kernels/common/epilogue.hpp"
#include "kernels/common/orders.hpp"
#include "kernels/cuda/fused.hpp"
#include "kernels/cuda/pack.cuh"

namespace ttnn_ccl::kernels::cuda {

using Octet = Pack<float, 8>;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

/// The elements of a row that one thread holds.
struct Columns {
  std::int64_t first;
  int count;     ///< Up to 8. The others read as zeros.
  bool aligned;  ///< Then the count is 8 or 0, and the address a multiple of 16.
};

template <class Format>
__device__ __forceinline__ Octet load_octet(const std::byte* row, Columns at) {
  using Stored = typename Format::Stored;
  constexpr int kPacks = 8 * sizeof(Stored) / sizeof(Raw);
  const auto* from = reinterpret_cast<const Stored*>(row) + at.first;
  Pack<Raw, kPacks> raw;
  if (at.aligned) {
    TTNN_UNROLL
    for (int i = 0; i < kPacks; ++i) raw.at[i] = reinterpret_cast<const Raw*>(from)[i];
  } else {
    Pack<Stored, 8> stored;
    TTNN_UNROLL
    for (int i = 0; i < 8; ++i) stored.at[i] = i < at.count ? from[i] : Stored{};
    raw = bits_as<Pack<Raw, kPacks>>(stored);
  }
  if constexpr (kIsNarrow<Format>) {
    return widen<Format>(raw.at[0]);
  } else {
    return bits_as<Octet>(raw);
  }
}

template <class Format>
__device__ __forceinline__ Octet load_parameter(const std::byte* row, bool is_float32, Columns at) {
  return is_float32 ? load_octet<Plain<float>>(row, at) : load_octet<Format>(row, at);
}

template <class Stored>
__device__ __forceinline__ void store_octet(std::byte* row, Columns at, Pack<Stored, 8> stored) {
  using Word = std::conditional_t<sizeof(Stored) == 1, uint2, Raw>;
  constexpr int kWords = sizeof stored / sizeof(Word);
  auto* to = reinterpret_cast<Stored*>(row) + at.first;
  if (at.aligned) {
    const auto words = bits_as<Pack<Word, kWords>>(stored);
    TTNN_UNROLL
    for (int i = 0; i < kWords; ++i) reinterpret_cast<Word*>(to)[i] = words.at[i];
  } else {
    TTNN_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < at.count) to[i] = stored.at[i];
    }
  }
}

/// Rounds `values` to the format, and returns them as they are stored.
template <class Format>
__device__ __forceinline__ Pack<typename Format::Stored, 8> round_octet(Octet& values) {
  if constexpr (kIsNarrow<Format>) {
    const Raw raw = narrow<Format>(values);
    values = widen<Format>(raw);
    return bits_as<Pack<typename Format::Stored, 8>>(raw);
  } else {
    return values;
  }
}

__device__ __forceinline__ Pack<std::uint8_t, 8> to_fp8(const Octet& y, float multiplier) {
  Pack<std::uint16_t, 4> pairs;
  TTNN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float2 pair{y.at[2 * i] * multiplier, y.at[2 * i + 1] * multiplier};
#if __CUDA_ARCH__ >= 890
    pairs.at[i] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
#else
    pairs.at[i] = Float8E4M3::encode(pair.x) | Float8E4M3::encode(pair.y) << 8;
#endif
  }
  return bits_as<Pack<std::uint8_t, 8>>(pairs);
}

/// Two neighbouring threads hold one block of NVFP4. The whole warp must call this.
__device__ __forceinline__ void store_nvfp4(const Octet& y, float scale, const Epilogue& device,
                                            const ScaleGrid& grid, std::int64_t row, Columns at) {
  std::uint32_t largest = 0;
  TTNN_UNROLL
  for (const float value : y.at) largest = max(largest, magnitude_bits(value));
  largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
  if (at.count == 0) return;

  const auto block_scale = nvfp4_scale(bits_as<float>(largest), scale);
  std::uint32_t codes = 0;
  TTNN_UNROLL
  for (int i = 0; i < 8; ++i)
    codes |= Float4E2M1::encode(y.at[i] * block_scale.multiplier) << 4 * i;
  *reinterpret_cast<std::uint32_t*>(device.quant + (row * device.width + at.first) / 2) = codes;
  if (threadIdx.x % 2 == 0) {
    device.scales[grid.index(row, at.first / kNvfp4Block)] =
        static_cast<std::byte>(block_scale.code);
  }
}

/// The same sum in every thread. Warps that the block lacks count as zeros.
template <class Sum>
__device__ __forceinline__ Sum sum_over_block(Sum value) {
  __shared__ Sum by_warp[kRowThreads / 32];
  const auto sum_over_warp = [](Sum sum) {
    TTNN_UNROLL
    for (int distance = 1; distance < 32; distance *= 2) {
      sum += __shfl_xor_sync(kWholeWarp, sum, distance);
    }
    return sum;
  };
  const unsigned lane = threadIdx.x % 32;
  value = sum_over_warp(value);
  __syncthreads();  // The last row's sums have been read.
  if (lane == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return sum_over_warp(lane < blockDim.x / 32 ? by_warp[lane] : Sum{0});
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
  std::conditional_t<kIsNarrow<Format>, float, double> sum_of_squares = 0;
  for (std::int64_t base = 0; base < device.width; base += kRowThreads * 8) {
    const Columns at = columns(base);
    if (at.count == 0) break;
    Octet z = load_octet<Format>(sum + start, at);
    if (device.bias) {
      z = combine<ReduceType::Sum>(z, load_parameter<Format>(device.bias, fusion.float32_bias, at));
      round_octet<Format>(z);
    }
    if (device.residual) {
      z = combine<ReduceType::Sum>(z, load_octet<Format>(device.residual + start, at));
    }
    store_octet(device.z + start, at, round_octet<Format>(z));
    sum_of_squares +=
        reduce_subtree<ReduceType::Sum, 0, 8>(8, [&](int i) { return z.at[i] * z.at[i]; });
  }
  if (device.weight == nullptr) return;

  const float scale = device.scale ? *device.scale : fusion.scale;
  const float factor = inverse_rms(sum_over_block(sum_of_squares), device.width, fusion.eps);
  const ScaleGrid grid{fusion.scale_layout, device.rows, device.width / kNvfp4Block};
  for (std::int64_t base = 0; base < device.width; base += kRowThreads * 8) {
    const Columns at = columns(base);
    Octet y{};
    if (at.count > 0) {
      y = load_octet<Format>(device.z + start, at);
      const Octet weight = load_parameter<Format>(device.weight, fusion.float32_weight, at);
      TTNN_UNROLL
      for (int i = 0; i < 8; ++i) y.at[i] = y.at[i] * factor * weight.at[i];
      const auto stored = round_octet<Format>(y);
      if (device.y) store_octet(device.y + start, at, stored);
      if (fusion.quantization == Quantization::Fp8) {
        store_octet(device.quant + row * device.width, at, to_fp8(y, 1 / scale));
      }
    }
    if (fusion.quantization == Quantization::Nvfp4) store_nvfp4(y, scale, device, grid, row, at);
  }
  if (fusion.quantization == Quantization::Nvfp4) {
    pad_scales(device.scales, grid, row, threadIdx.x, blockDim.x);
  }
}

}  // namespace ttnn_ccl::kernels::cuda
