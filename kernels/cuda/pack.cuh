// Sixteen bytes of a tensor in one thread's registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/chunk.hpp"
#include "kernels/common/operators.hpp"
#include "kernels/cuda/launch.hpp"

namespace ttnn_ccl::kernels::cuda {

using Raw = uint4;

#if __CUDA_ARCH__ >= 800
inline constexpr bool kHasBFloat16Instructions = true;
#else
inline constexpr bool kHasBFloat16Instructions = false;
#endif

template <class Format>
inline constexpr int kPackElements = sizeof(Raw) / sizeof(typename Format::Stored);

template <class Format>
using WidePack = Pack<typename Format::Wide, kPackElements<Format>>;

/// `divisor` is below 2^32, or at most `value`. A 64-bit division takes several times the
/// instructions of a 32-bit one.
__device__ inline std::int64_t quotient(std::int64_t value, std::int64_t divisor) {
  return value >> 32 == 0 ? static_cast<std::uint32_t>(value) / static_cast<std::uint32_t>(divisor)
                          : value / divisor;
}

/// The offset of byte `at` of a chunk, given its window in bytes.
__device__ inline std::int64_t locate(const Window& window, std::int64_t at) {
  if (at < window.run) return window.offset + at;
  return window.offset + quotient(at, window.run) * (window.stride - window.run) + at;
}

/// Loads `bytes`, a power of two up to 16, into the low end of a pack.
__device__ __forceinline__ Raw load_raw(const std::byte* from, int bytes) {
  if (bytes == 16) return *reinterpret_cast<const Raw*>(from);
  if (bytes == 8) {
    const uint2 words = *reinterpret_cast<const uint2*>(from);
    return {words.x, words.y, 0, 0};
  }
  if (bytes == 4) return {*reinterpret_cast<const std::uint32_t*>(from), 0, 0, 0};
  if (bytes == 2) return {*reinterpret_cast<const std::uint16_t*>(from), 0, 0, 0};
  return {*reinterpret_cast<const std::uint8_t*>(from), 0, 0, 0};
}

__device__ __forceinline__ void store_raw(std::byte* to, Raw raw, int bytes) {
  if (bytes == 16) {
    *reinterpret_cast<Raw*>(to) = raw;
  } else if (bytes == 8) {
    *reinterpret_cast<uint2*>(to) = {raw.x, raw.y};
  } else if (bytes == 4) {
    *reinterpret_cast<std::uint32_t*>(to) = raw.x;
  } else if (bytes == 2) {
    *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(raw.x);
  } else {
    *reinterpret_cast<std::uint8_t*>(to) = static_cast<std::uint8_t>(raw.x);
  }
}

template <class Format>
__device__ __forceinline__ WidePack<Format> widen(Raw raw) {
  const auto stored = bits_as<Pack<typename Format::Stored, kPackElements<Format>>>(raw);
  const std::uint32_t words[] = {raw.x, raw.y, raw.z, raw.w};
  WidePack<Format> wide;
  TTNN_UNROLL
  for (int i = 0; i < kPackElements<Format>; ++i) {
    if constexpr (std::is_same_v<Format, Float16>) {
      wide.at[i] = __half2float(__ushort_as_half(stored.at[i]));
    } else if constexpr (std::is_same_v<Format, BFloat16>) {
      wide.at[i] = __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
    } else {
      wide.at[i] = to_wide<Format>(stored.at[i]);
    }
  }
  return wide;
}

/// The 16-bit formats that the GPU converts and adds a pair at a time.
template <class Format>
inline constexpr bool kHasPairs = std::is_same_v<Format, Float16> ||
                                  (std::is_same_v<Format, BFloat16> && kHasBFloat16Instructions);

template <class Format>
using Pair = std::conditional_t<std::is_same_v<Format, Float16>, __half2, __nv_bfloat162>;

template <class Pair>
__device__ __forceinline__ std::uint32_t word_of(const Pair& pair) {
  return reinterpret_cast<const std::uint32_t&>(pair);  // As CUDA's own headers do.
}

template <class Format>
__device__ __forceinline__ Raw narrow(const WidePack<Format>& wide) {
  if constexpr (kHasPairs<Format>) {
    const auto word = [&](int i) {
      if constexpr (std::is_same_v<Format, Float16>) {
        return word_of(__floats2half2_rn(wide.at[i], wide.at[i + 1]));
      } else {
        return word_of(__floats2bfloat162_rn(wide.at[i], wide.at[i + 1]));
      }
    };
    return {word(0), word(2), word(4), word(6)};
  } else if constexpr (kIsNarrow<Format>) {
    Pack<typename Format::Stored, kPackElements<Format>> stored;
    TTNN_UNROLL
    for (int i = 0; i < kPackElements<Format>; ++i) stored.at[i] = Format::encode(wide.at[i]);
    return bits_as<Raw>(stored);
  } else {
    return bits_as<Raw>(wide);
  }
}

/// The float32 sums, rounded to the format. Adding pairs directly gives the same bits, as float32
/// has more than twice the digits.
template <class Format>
__device__ __forceinline__ Raw add_rounded(Raw a, Raw b) {
  if constexpr (kHasPairs<Format>) {
    const auto add = [](const std::uint32_t& x, const std::uint32_t& y) {
      return word_of(__hadd2(reinterpret_cast<const Pair<Format>&>(x),
                             reinterpret_cast<const Pair<Format>&>(y)));
    };
    return {add(a.x, b.x), add(a.y, b.y), add(a.z, b.z), add(a.w, b.w)};
  } else {
    return narrow<Format>(combine<ReduceType::Sum>(widen<Format>(a), widen<Format>(b)));
  }
}

}  // namespace ttnn_ccl::kernels::cuda
