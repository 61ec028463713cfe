// Sixteen bytes of a tensor in one thread's registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/chunk.hpp"
#include "kernels/common/formats.hpp"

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

/// The offset of byte `at` of a chunk, given its window in bytes.
__device__ inline std::int64_t locate(const Window& window, std::int64_t at) {
  if (at < window.run) return window.offset + at;
  // A 64-bit division takes several times the instructions of a 32-bit one.
  const std::int64_t row =
      at >> 32 == 0 ? static_cast<std::uint32_t>(at) / static_cast<std::uint32_t>(window.run)
                    : at / window.run;
  return window.offset + row * (window.stride - window.run) + at;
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
  WidePack<Format> wide;
  TTNN_UNROLL
  for (int i = 0; i < kPackElements<Format>; ++i) {
    if constexpr (std::is_same_v<Format, Float16>) {
      wide.at[i] = __half2float(__ushort_as_half(stored.at[i]));
    } else if constexpr (kIsNarrow<Format>) {
      wide.at[i] = Format::decode(std::uint32_t{stored.at[i]});
    } else {
      wide.at[i] = stored.at[i];
    }
  }
  return wide;
}

template <class Format>
__device__ __forceinline__ Raw narrow(const WidePack<Format>& wide) {
  Pack<typename Format::Stored, kPackElements<Format>> stored;
  TTNN_UNROLL
  for (int i = 0; i < kPackElements<Format>; i += 2) {
    const auto put = [&](auto pair) { std::memcpy(stored.at + i, &pair, sizeof pair); };
    if constexpr (std::is_same_v<Format, Float16>) {
      put(__floats2half2_rn(wide.at[i], wide.at[i + 1]));
    } else if constexpr (std::is_same_v<Format, BFloat16> && kHasBFloat16Instructions) {
      put(__floats2bfloat162_rn(wide.at[i], wide.at[i + 1]));
    } else if constexpr (kIsNarrow<Format>) {
      stored.at[i] = Format::encode(wide.at[i]);
      stored.at[i + 1] = Format::encode(wide.at[i + 1]);
    } else {
      stored.at[i] = wide.at[i];
      stored.at[i + 1] = wide.at[i + 1];
    }
  }
  return bits_as<Raw>(stored);
}

}  // namespace ttnn_ccl::kernels::cuda
