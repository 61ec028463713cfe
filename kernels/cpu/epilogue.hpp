// One row of a fused all-reduce's epilogue, in two passes that find the row in the cache.
#pragma once

#include "kernels/common/epilogue.hpp"
#include "kernels/cpu/span.hpp"

namespace ttnn_ccl::kernels::cpu {

constexpr int kPrefetchedElements = 3 * kSpan;

/// Writes a span of the vectors that `values(i)` gives. bfloat16 ones must be rounded already.
template <class Format, class Values>
TTNN_INLINE void write_span(const SpanWriter& writer, const Values& values) {
  using Stored = typename Format::Stored;
  constexpr int kAtOnce = std::is_same_v<Format, Float16> ? 1 : 4 / sizeof(Stored);
  for (int i = 0; i < kSpan / kLanes / kAtOnce; ++i) {
    if constexpr (!kIsNarrow<Format>) {
      writer.put(i, values(i));
    } else if constexpr (kAtOnce == 1) {
      writer.put(i, narrow<Format>(values(i)));
    } else {
      Pack<Native<std::uint32_t>, kAtOnce> codes;
      TTNN_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        const Floats value = values(i * kAtOnce + k);
        codes.at[k] = std::is_same_v<Format, BFloat16> ? bits_as<Native<std::uint32_t>>(value) >> 16
                                                       : Format::encode(value);
      }
      writer.put(i, pack_codes<Stored>(codes));
    }
  }
}

/// Every NaN here is quiet and has no low bits to carry from: see SpanReader.
template <class Format>
TTNN_INLINE Floats rounded(Floats values) {
  if constexpr (std::is_same_v<Format, Float16>) {
    const auto stored = narrow<Format>(values);
    return widen<Format>(reinterpret_cast<const std::byte*>(&stored));
  } else if constexpr (kIsNarrow<Format>) {
    return Format::round_number(values);
  } else {
    return values;
  }
}

/// Column j of 16 sums elements j, j + 16, ... as a tree, whatever the width of a vector.
/// The span is used up.
TTNN_INLINE void add_to_columns(Span& span, double (&columns)[kNvfp4Block]) {
  TTNN_UNROLL
  for (int half = kSpan / kLanes / 2; half >= kNvfp4Block / kLanes; half /= 2) {
    TTNN_UNROLL
    for (int i = 0; i < half; ++i) span.at[i] += span.at[i + half];
  }
  float sums[kNvfp4Block];
  std::memcpy(sums, span.at, sizeof sums);
  for (int j = 0; j < kNvfp4Block; ++j) columns[j] += sums[j];
}

static void write_nvfp4(const Span& y, float scale, const Epilogue& device, const ScaleGrid& grid,
                        std::int64_t row, std::int64_t first, std::int64_t count) {
  constexpr int kBlocks = kSpan / kNvfp4Block;
  alignas(kLineBytes) std::uint32_t magnitudes[kBlocks][kNvfp4Block];
  for (std::ptrdiff_t i = 0; i < kSpan / kLanes; ++i) {
    const auto bits = magnitude_bits(y.at[i]);
    std::memcpy(reinterpret_cast<std::byte*>(magnitudes) + i * kVectorBytes, &bits, sizeof bits);
  }
  std::uint32_t largest[kBlocks];
  for (int block = 0; block < kBlocks; ++block) {
    std::uint32_t most = 0;
    for (const std::uint32_t bits : magnitudes[block]) most = bits > most ? bits : most;
    largest[block] = most;
  }

  Nvfp4Scale<Floats> scales[kBlocks / kLanes];
  for (int i = 0; i < kBlocks / kLanes; ++i) {
    const auto* from = reinterpret_cast<const std::byte*>(largest + std::ptrdiff_t{i} * kLanes);
    scales[i] = nvfp4_scale(load_vector<Floats>(from), scale);
  }
  for (int block = 0; block < count / kNvfp4Block; ++block) {
    device.scales[grid.index(row, first / kNvfp4Block + block)] =
        static_cast<std::byte>(scales[block / kLanes].code[block % kLanes]);
  }
  Padding padding;
  const SpanWriter quant(device.quant, (row * device.width + first) / 2, count / 2, count == kSpan,
                         padding);
  for (int i = 0; i < kSpan / kLanes; ++i) {
    const int block = i * kLanes / kNvfp4Block;
    const float multiplier = scales[block / kLanes].multiplier[block % kLanes];
    const auto pairs = bits_as<Native<std::uint64_t>>(Float4E2M1::encode(y.at[i] * multiplier));
    quant.put(i, __builtin_convertvector(pairs | pairs >> 28, Vector<std::uint8_t, kLanes / 2>));
  }
}

/// Writes z, and returns the sum of its squares.
template <class Format>
static double add_row(const Fusion& fusion, const Epilogue device, std::int64_t row,
                      const std::byte* sums) {
  constexpr std::int64_t kSize = sizeof(typename Format::Stored);
  const std::int64_t start = row * device.width;
  Padding padding[4];
  double columns[kNvfp4Block] = {};
  for (std::int64_t first = 0; first < device.width; first += kSpan) {
    const std::int64_t count = device.width - first < kSpan ? device.width - first : kSpan;
    const Range span{start + first, start + first + count};
    const SpanReader<Format> sum(sums, span, padding[0]);
    const SpanReader<Format> residual(device.residual, span, padding[1]);
    const SpanReader<Format> bias(device.bias, {first, first + count}, padding[2],
                                  fusion.float32_bias);
    const SpanWriter output(device.z, span.begin * kSize, count * kSize, count == kSpan,
                            padding[3]);
    for (auto ahead = (span.begin + kPrefetchedElements) * kSize, end = ahead + kSpan * kSize;
         ahead < end; ahead += kLineBytes) {
      if (residual) __builtin_prefetch(device.residual + ahead);
      __builtin_prefetch(device.z + ahead, 1);
    }
    Span squares;
    const auto write = [&](const auto& z_at) TTNN_LAMBDA {
      write_span<Format>(output, [&](int i) TTNN_LAMBDA {
        const Floats z = z_at(i);
        squares.at[i] = z * z;
        return z;
      });
    };
    if (residual && !bias) {
      write([&](int i) TTNN_LAMBDA { return rounded<Format>(sum[i] + residual[i]); });
    } else {
      write([&](int i) TTNN_LAMBDA {
        const Floats z = bias ? rounded<Format>(sum[i] + bias[i]) : sum[i];
        return residual ? rounded<Format>(z + residual[i]) : z;
      });
    }
    add_to_columns(squares, columns);
  }
  double total = 0;
  for (const double column : columns) total += column;
  return total;
}

template <class Format>
static void normalize_row(const Fusion& fusion, const Epilogue device, std::int64_t row,
                          float factor) {
  constexpr std::int64_t kSize = sizeof(typename Format::Stored);
  const float scale = device.scale ? *device.scale : fusion.scale;
  const float inverse_scale = 1 / scale;
  const bool to_nvfp4 = fusion.quantization == Quantization::Nvfp4;
  const ScaleGrid grid{fusion.scale_layout, device.rows, device.width / kNvfp4Block};
  Padding padding[4];
  for (std::int64_t first = 0; first < device.width; first += kSpan) {
    const std::int64_t count = device.width - first < kSpan ? device.width - first : kSpan;
    const std::int64_t at = row * device.width + first;
    const SpanReader<Format> z(device.z, {at, at + count}, padding[0]);
    const SpanReader<Format> weight(device.weight, {first, first + count}, padding[1],
                                    fusion.float32_weight);
    const SpanWriter norm(device.y, at * kSize, count * kSize, count == kSpan, padding[2]);
    const SpanWriter fp8(to_nvfp4 ? nullptr : device.quant, at, count, count == kSpan, padding[3]);
    // A loop for each job: GCC does not hoist the constants of a step that is under a condition.
    Span y;
    for (int i = 0; i < kSpan / kLanes; ++i) y.at[i] = rounded<Format>(z[i] * factor * weight[i]);
    if (norm) write_span<Format>(norm, [&](int i) TTNN_LAMBDA { return y.at[i]; });
    if (fp8)
      write_span<Float8E4M3>(fp8, [&](int i) TTNN_LAMBDA { return y.at[i] * inverse_scale; });
    if (to_nvfp4) write_nvfp4(y, scale, device, grid, row, first, count);
  }
  if (to_nvfp4) pad_scales(device.scales, grid, row, 0, 1);
}

static void finish_row(DType dtype, const Fusion& fusion, const Epilogue& device, std::int64_t row,
                       const std::byte* sum) {
  visit_float_format(dtype, [&]<class Format>(Format) {
    const double sum_of_squares = add_row<Format>(fusion, device, row, sum);
    if (device.weight == nullptr) return;
    normalize_row<Format>(fusion, device, row,
                          inverse_rms(sum_of_squares, device.width, fusion.eps));
  });
}

}  // namespace ttnn_ccl::kernels::cpu
