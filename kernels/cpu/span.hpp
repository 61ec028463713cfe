// Reading and writing a row of any length as whole vectors of float32.
#pragma once

#include "core/epilogue.hpp"
#include "core/shape.hpp"
#include "kernels/cpu/vector.hpp"

namespace ttnn_ccl::kernels::cpu {
namespace {  // NOLINT: each instruction set has its own copy; see TTNN_INLINE.

using Floats = Native<float>;
constexpr int kLanes = kVectorBytes / sizeof(float);

/// A row is worked through in spans of 16 blocks of NVFP4, whose scales then fill whole vectors.
constexpr int kSpan = 16 * kNvfp4Block;
struct alignas(kLineBytes) Span {
  Floats at[kSpan / kLanes];
};

/// Room for a span that the end of a row cuts short, so that loops see only whole ones.
struct alignas(kLineBytes) Padding {
  std::byte bytes[sizeof(Span)];
};

/// A span of a row that may be absent, with zeros past the row's end.
template <class Format>
class SpanReader {
 public:
  /// A weight or a bias may be `float32` in place of the format.
  TTNN_MEMBER SpanReader(const std::byte* row, Range span, Padding& padding, bool float32 = false)
      : float32_(float32 || !kIsNarrow<Format>) {
    if (row == nullptr) return;
    const std::int64_t size = float32_ ? sizeof(float) : sizeof(typename Format::Stored);
    from_ = row + span.begin * size;
    if (span.end - span.begin == kSpan) return;
    std::memset(padding.bytes, 0, kSpan * size);
    from_ =
        static_cast<std::byte*>(std::memcpy(padding.bytes, from_, (span.end - span.begin) * size));
  }

  TTNN_MEMBER explicit operator bool() const { return from_ != nullptr; }

  TTNN_MEMBER Floats operator[](std::ptrdiff_t i) const {
    if constexpr (kIsNarrow<Format>) {
      if (!float32_) return widen<Format>(from_ + i * kVectorBytes / 2);
    }
    const auto values = load_vector<Floats>(from_ + i * kVectorBytes);
    if constexpr (!std::is_same_v<Format, BFloat16>) return values;
    // Then no NaN in the row has low bits, and rounding need not look out for one.
    return values == values ? values
                            : Floats{} + __builtin_nanf("");  // NOLINT(misc-redundant-expression)
  }

 private:
  const std::byte* from_ = nullptr;
  bool float32_;
};

/// Writes `bytes` of a span, if there is a place to write to, by the time it is destroyed.
class SpanWriter {
 public:
  TTNN_MEMBER SpanWriter(std::byte* tensor, std::int64_t offset, std::int64_t bytes, bool is_whole,
                         Padding& padding)
      : place_(tensor ? tensor + offset : nullptr),
        to_(is_whole || !tensor ? place_ : padding.bytes),
        bytes_(bytes) {}
  TTNN_MEMBER ~SpanWriter() {
    if (to_ != place_) std::memcpy(place_, to_, bytes_);
  }
  SpanWriter(const SpanWriter&) = delete;
  SpanWriter& operator=(const SpanWriter&) = delete;

  TTNN_MEMBER explicit operator bool() const { return to_ != nullptr; }

  template <class V>
  TTNN_MEMBER void put(std::size_t i, V vector) const {
    std::memcpy(to_ + i * sizeof vector, &vector, sizeof vector);
  }

 private:
  std::byte* place_;
  std::byte* to_;
  std::int64_t bytes_;
};

}  // namespace
}  // namespace ttnn_ccl::kernels::cpu
