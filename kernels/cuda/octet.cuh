// Eight consecutive elements of a row in one thread's registers.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace ttnn_ccl::kernels::cuda {

using Octet = Pack<float, 8>;

/// The elements of a row that one thread holds.
struct Columns {
  std::int64_t first;
  int count;     ///< Up to 8. The others read as zeros.
  bool aligned;  ///< Then the count is 8 or 0, and the address a multiple of 16.
};

/// An octet as it lies in memory.
template <class Format>
using StoredOctet = Pack<Raw, 8 / kPackElements<Format>>;

template <class Format>
__device__ __forceinline__ StoredOctet<Format> load_stored(const std::byte* row, Columns at) {
  using Stored = typename Format::Stored;
  const auto* from = reinterpret_cast<const Stored*>(row) + at.first;
  if (at.aligned) return *reinterpret_cast<const StoredOctet<Format>*>(from);
  Pack<Stored, 8> stored;
  TTNN_UNROLL
  for (int i = 0; i < 8; ++i) stored.at[i] = i < at.count ? from[i] : Stored{};
  return bits_as<StoredOctet<Format>>(stored);
}

template <class Format>
__device__ __forceinline__ Octet widen_octet(const StoredOctet<Format>& stored) {
  if constexpr (kIsNarrow<Format>) {
    return widen<Format>(stored.at[0]);
  } else {
    return bits_as<Octet>(stored);
  }
}

template <class Format>
__device__ __forceinline__ Octet load_octet(const std::byte* row, Columns at) {
  return widen_octet<Format>(load_stored<Format>(row, at));
}

template <class Format>
__device__ __forceinline__ Octet load_parameter(const std::byte* row, bool is_float32, Columns at) {
  return is_float32 ? load_octet<Plain<float>>(row, at) : load_octet<Format>(row, at);
}

/// `octet` is any eight elements of equal size.
template <class Elements>
__device__ __forceinline__ void store_octet(std::byte* row, Columns at, const Elements& octet) {
  constexpr int kSize = sizeof octet / 8;
  std::byte* const to = row + at.first * kSize;
  if (at.aligned) {
    *reinterpret_cast<Elements*>(to) = octet;
    return;
  }
  using Element = std::conditional_t<kSize == 1, std::uint8_t,
                                     std::conditional_t<kSize == 2, std::uint16_t, std::uint32_t>>;
  const auto elements = bits_as<Pack<Element, 8>>(octet);
  TTNN_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i < at.count) reinterpret_cast<Element*>(to)[i] = elements.at[i];
  }
}

/// Rounds `values` to the format, and returns them as they are stored.
template <class Format>
__device__ __forceinline__ StoredOctet<Format> round_octet(Octet& values) {
  if constexpr (kIsNarrow<Format>) {
    const Raw raw = narrow<Format>(values);
    values = widen<Format>(raw);
    return {raw};
  } else {
    return bits_as<StoredOctet<Format>>(values);
  }
}

}  // namespace ttnn_ccl::kernels::cuda
