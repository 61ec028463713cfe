// Number formats. `Stored` is what memory holds and `Wide` is what arithmetic uses.
//
// The narrow floats convert between float32 and a code in the low bits of a uint32. They have no
// branches, so the same lines work on a scalar and on a vector. Rounding is to nearest even.
#pragma once

#include <cstdint>

#include "kernels/common/portable.hpp"

namespace ttnn_ccl::kernels {

inline constexpr std::uint32_t kFloatMagnitude = 0x7FFFFFFF;
inline constexpr std::uint32_t kFloatInfinity = 0x7F800000;
inline constexpr std::uint32_t kFloatQuietNan = 0x7FC00000;

/// A type that is computed in as it is stored.
template <class T>
struct Plain {
  using Stored = T;
  using Wide = T;
};

struct BFloat16 {
  using Stored = std::uint16_t;
  using Wide = float;

  template <class U>
  TTNN_INLINE Like<float, U> decode(U code) {
    return bits_as<Like<float, U>>(code << 16);
  }

  /// The nearest bfloat16, as a float32. A NaN survives only if its low half is zero.
  template <class F>
  TTNN_INLINE F round_number(F value) {
    const auto bits = bits_as<Like<std::uint32_t, F>>(value);
    return bits_as<F>((bits + 0x7FFFU + (bits >> 16 & 1U)) & 0xFFFF0000U);
  }

  template <class F>
  TTNN_INLINE Like<std::uint32_t, F> encode(F value) {
    using U = Like<std::uint32_t, F>;
    const auto is_nan = value != value;  // NOLINT(misc-redundant-expression)
    return (is_nan ? bits_as<U>(value) | 0x400000U : bits_as<U>(round_number(value))) >> 16;
  }
};

/// A float with fewer exponent bits than float32. Magnitudes beyond the range get the code
/// `kOverflow`, which is infinity where the format has one and else its largest number.
template <class Storage, int kExponentBits, int kMantissaBits, std::uint32_t kOverflow,
          std::uint32_t kNan>
struct MiniFloat {
  using Stored = Storage;
  using Wide = float;

  static constexpr int kSignBit = kExponentBits + kMantissaBits;
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr std::uint32_t kRebias = (128U - (1U << (kExponentBits - 1))) << 23;
  static constexpr std::uint32_t kMinNormal = kRebias + (1U << 23);
  static constexpr bool kHasInfinity = kOverflow % (1U << kMantissaBits) == 0;

  template <class U>
  TTNN_INLINE Like<float, U> decode(U code) {
    using F = Like<float, U>;
    const U magnitude = code & ((1U << kSignBit) - 1);
    const U normal = (magnitude << kDropped) + kRebias;
    // A subnormal is the smallest normal exponent without its leading one.
    const F subnormal = bits_as<F>(normal + (1U << 23)) - bits_as<float>(+kMinNormal);
    U bits = magnitude < (1U << kMantissaBits) ? bits_as<U>(subnormal) : normal;
    if constexpr (kHasInfinity) bits = magnitude == kOverflow ? U{} + kFloatInfinity : bits;
    bits = magnitude > kOverflow ? U{} + kFloatQuietNan : bits;
    return bits_as<F>(bits | (code >> kSignBit) << 31);
  }

  template <class F>
  TTNN_INLINE Like<std::uint32_t, F> encode(F value) {
    using U = Like<std::uint32_t, F>;
    const U magnitude = bits_as<U>(value) & kFloatMagnitude;
    const U largest = U{} + ((kOverflow << kDropped) + kRebias);
    const U clamped = magnitude > largest ? largest : magnitude;
    const U exponent = (clamped > kMinNormal ? clamped : U{} + kMinNormal) & kFloatInfinity;
    // Adding a float whose last place is the format's step makes the adder round, and count steps.
    const U aligner = exponent + (std::uint32_t{kDropped} << 23);
    const U steps = bits_as<U>(bits_as<F>(clamped) + bits_as<F>(aligner)) - aligner;
    const U sign = bits_as<U>(value) >> (31 - kSignBit) & (1U << kSignBit);
    const U code = (steps + ((exponent - kMinNormal) >> kDropped)) | sign;
    return value != value ? U{} + kNan : code;  // NOLINT(misc-redundant-expression)
  }
};

using Float16 = MiniFloat<std::uint16_t, 5, 10, 0x7C00, 0x7E00>;
using Float8E4M3 = MiniFloat<std::uint8_t, 4, 3, 0x7E, 0x7F>;
using Float4E2M1 = MiniFloat<std::uint8_t, 2, 1, 7, 7>;

template <class Format>
inline constexpr bool kIsNarrow = sizeof(typename Format::Stored) < sizeof(typename Format::Wide);

template <class Format>
TTNN_INLINE typename Format::Wide to_wide(typename Format::Stored stored) {
  if constexpr (kIsNarrow<Format>) {
    return Format::decode(std::uint32_t{stored});
  } else {
    return stored;
  }
}

template <class Format>
TTNN_INLINE typename Format::Stored to_stored(typename Format::Wide value) {
  if constexpr (kIsNarrow<Format>) {
    return static_cast<typename Format::Stored>(Format::encode(value));
  } else {
    return value;
  }
}

}  // namespace ttnn_ccl::kernels
