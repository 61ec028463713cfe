// Cache lines as the vectors of whichever instruction set the including file is compiled for.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/common/formats.hpp"
#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::kernels {

template <class T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));  // NOLINT(modernize-use-using)
};
template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::Type;

template <class V>
  requires requires(V vector) { vector[0]; }
struct Lanes<V> {
  using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
  template <class T>
  using Like = Vector<T, sizeof(V) / sizeof(Element)>;
};

namespace cpu {

#ifdef __AVX512F__
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
using Native = Vector<T, kVectorBytes / sizeof(T)>;

/// One cache line of stored elements, as bytes and as the values that arithmetic uses.
using Line = Pack<Native<long long>, kLineBytes / kVectorBytes>;
template <class Format>
using WideLine =
    Pack<Native<typename Format::Wide>, kLineBytes / sizeof(typename Format::Stored) *
                                            sizeof(typename Format::Wide) / kVectorBytes>;

template <class V>
TTNN_INLINE V load_vector(const std::byte* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

// A vector at a time: GCC splits a wider memcpy into 16-byte moves through the stack.
template <class P>
TTNN_INLINE P load_pack(const std::byte* from) {
  P pack;
  TTNN_UNROLL
  for (auto& vector : pack.at) {
    std::memcpy(&vector, from, sizeof vector);
    from += sizeof vector;
  }
  return pack;
}

template <class P>
TTNN_INLINE void store_pack(std::byte* to, const P& pack) {
  TTNN_UNROLL
  for (const auto vector : pack.at) {
    std::memcpy(to, &vector, sizeof vector);
    to += sizeof vector;
  }
}

TTNN_INLINE void stream_line(std::byte* to, const Line& line) {
#ifdef __AVX512F__
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), line.at[0]);
#elif defined(__AVX2__)
  for (int i = 0; i < 2; ++i) _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i, line.at[i]);
#elif defined(__x86_64__)
  for (int i = 0; i < 4; ++i) _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, line.at[i]);
#else
  store_pack(to, line);
#endif
}

/// Orders streamed stores before whatever tells another thread of them.
TTNN_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/// One vector of floats from as many narrow ones. The intrinsics are the same conversions as the
/// last line, in one instruction where GCC would use several.
template <class Format>
TTNN_INLINE Native<float> widen(const std::byte* from) {
  using Codes = Native<std::uint32_t>;
  const auto stored = load_vector<Like<typename Format::Stored, Codes>>(from);
  [[maybe_unused]] constexpr bool kIsHalf = std::is_same_v<Format, Float16>;
#ifdef __AVX512F__
  if constexpr (kIsHalf) return _mm512_maskz_cvtph_ps(0xFFFF, bits_as<__m256i>(stored));
  if constexpr (sizeof stored == 32) {
    return Format::decode(
        bits_as<Codes>(_mm512_maskz_cvtepu16_epi32(0xFFFF, bits_as<__m256i>(stored))));
  }
#elif defined(__AVX2__)
  if constexpr (kIsHalf) return _mm256_cvtph_ps(bits_as<__m128i>(stored));
  if constexpr (sizeof stored == 16) {
    constexpr Codes kToHighHalves{0x0100FFFF, 0x0302FFFF, 0x0504FFFF, 0x0706FFFF,
                                  0x0908FFFF, 0x0B0AFFFF, 0x0D0CFFFF, 0x0F0EFFFF};
    const __m256i twice = _mm256_broadcastsi128_si256(bits_as<__m128i>(stored));
    return bits_as<Native<float>>(_mm256_shuffle_epi8(twice, bits_as<__m256i>(kToHighHalves)));
  }
#endif
  return Format::decode(__builtin_convertvector(stored, Codes));
}

/// `codes` must fit in `Stored`. GCC would pick them out one by one.
template <class Stored>
TTNN_INLINE auto pack_codes(Native<std::uint32_t> codes) {
  using Packed = Like<Stored, Native<std::uint32_t>>;
#ifdef __AVX512F__
  if constexpr (sizeof(Stored) == 1) {
    return bits_as<Packed>(_mm512_maskz_cvtepi32_epi8(0xFFFF, bits_as<__m512i>(codes)));
  } else {
    return bits_as<Packed>(_mm512_maskz_cvtepi32_epi16(0xFFFF, bits_as<__m512i>(codes)));
  }
#elif defined(__AVX2__)
  const auto both = bits_as<__m256i>(codes);
  const __m128i words =
      _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  if constexpr (sizeof(Stored) == 1) {
    return bits_as<Packed>(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
  } else {
    return bits_as<Packed>(words);
  }
#else
  return __builtin_convertvector(codes, Packed);
#endif
}

/// The same for as many vectors as fill one, which takes AVX2 a third of the shuffles.
template <class Stored>
TTNN_INLINE auto pack_codes(const Pack<Native<std::uint32_t>, 4 / sizeof(Stored)>& codes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto words = [&](int i) {
    return _mm256_packus_epi32(bits_as<__m256i>(codes.at[i]), bits_as<__m256i>(codes.at[i + 1]));
  };
  if constexpr (sizeof(Stored) == 2) {
    return _mm256_permute4x64_epi64(words(0), 0b11'01'10'00);
  } else {
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words(0), words(2)),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
#else
  Pack<Like<Stored, Native<std::uint32_t>>, 4 / sizeof(Stored)> packed;
  TTNN_UNROLL
  for (std::size_t i = 0; i < 4 / sizeof(Stored); ++i)
    packed.at[i] = pack_codes<Stored>(codes.at[i]);
  return packed;
#endif
}

template <class Format>
TTNN_INLINE auto narrow(Native<float> values) {
  using Stored [[maybe_unused]] = Like<typename Format::Stored, Native<float>>;
  [[maybe_unused]] constexpr bool kIsHalf = std::is_same_v<Format, Float16>;
#ifdef __AVX512F__
  if constexpr (kIsHalf) return bits_as<Stored>(_mm512_maskz_cvtps_ph(0xFFFF, values, 0));
#elif defined(__AVX2__)
  if constexpr (kIsHalf) return bits_as<Stored>(_mm256_cvtps_ph(values, 0));
#endif
  return pack_codes<typename Format::Stored>(Format::encode(values));
}

template <class Format>
TTNN_INLINE WideLine<Format> load_line(const std::byte* from) {
  if constexpr (kIsNarrow<Format>) {
    WideLine<Format> line;
    TTNN_UNROLL
    for (auto& vector : line.at) {
      vector = widen<Format>(from);
      from += kVectorBytes / sizeof(float) * sizeof(typename Format::Stored);
    }
    return line;
  } else {
    return load_pack<WideLine<Format>>(from);
  }
}

template <class Format>
TTNN_INLINE Line round_line(const WideLine<Format>& line) {
  alignas(kLineBytes) std::byte bytes[kLineBytes];
  if constexpr (kIsNarrow<Format>) {
    std::byte* to = bytes;
    TTNN_UNROLL
    for (const auto vector : line.at) {
      const auto stored = narrow<Format>(vector);
      std::memcpy(to, &stored, sizeof stored);
      to += sizeof stored;
    }
  } else {
    store_pack(bytes, line);
  }
  return load_pack<Line>(bytes);
}

}  // namespace cpu
}  // namespace ttnn_ccl::kernels
