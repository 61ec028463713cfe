// One row of a fused all-reduce's epilogue, in two passes that find the row in the cache.
#pragma once

#include "kernels/common/epilogue.hpp"
#include "kernels/cpu/vector.hpp"

namespace ttnn_ccl::kernels::cpu {

using Floats = Native<float>;
constexpr int kLanes = kVectorBytes / sizeof(float);

/// A row is worked through in spans of 16 blocks of NVFP4, whose scales then fill whole vectors.
constexpr int kSpan = 16 * kNvfp4Block;
struct alignas(kLineBytes) Span {
  Floats at[kSpan / kLanes];
};

/// Calls `visit(i, value)` for every vector of a span, with zeros past `count` elements.
template <class Format, class Visit>
TTNN_INLINE void read_span(const std::byte* row, std::int64_t first, int count,
                           const Visit& visit) {
  constexpr int kSize = sizeof(typename Format::Stored);
  const std::byte* from = row + first * kSize;
  alignas(kLineBytes) std::byte padded[kSpan * kSize];
  if (count < kSpan) {
    std::memset(padded, 0, sizeof padded);
    from = static_cast<std::byte*>(std::memcpy(padded, from, std::size_t{1} * count * kSize));
  }
  for (int i = 0; i < kSpan / kLanes; ++i, from += std::ptrdiff_t{kLanes} * kSize) {
    __builtin_prefetch(from + 1024);
    if constexpr (kIsNarrow<Format>) {
      visit(i, widen<Format>(from));
    } else {
      visit(i, load_vector<Floats>(from));
    }
  }
}

template <class Format, class Visit>
TTNN_INLINE void read_parameter(const std::byte* row, bool is_float32, std::int64_t first,
                                int count, const Visit& visit) {
  is_float32 ? read_span<Plain<float>>(row, first, count, visit)
             : read_span<Format>(row, first, count, visit);
}

/// Stores `bytes` of the vectors that `make(i)` gives for a span.
template <class Make>
TTNN_INLINE void write_span(std::byte* to, std::size_t bytes, const Make& make) {
  constexpr std::size_t kStep = sizeof(make(0));
  alignas(kLineBytes) std::byte padded[kSpan / kLanes * kStep];
  std::byte* const target = bytes < sizeof padded ? padded : to;
  for (int i = 0; i < kSpan / kLanes; ++i) {
    const auto stored = make(i);
    std::memcpy(target + i * kStep, &stored, kStep);
  }
  if (target != to) std::memcpy(to, padded, bytes);
}

/// Of values that are rounded already.
template <class Format>
TTNN_INLINE auto to_stored(Floats values) {
  if constexpr (std::is_same_v<Format, BFloat16>) {
    return __builtin_convertvector(bits_as<Native<std::uint32_t>>(values) >> 16,
                                   Like<std::uint16_t, Floats>);
  } else if constexpr (kIsNarrow<Format>) {
    return narrow<Format>(values);
  } else {
    return values;
  }
}

template <class Format>
TTNN_INLINE Floats rounded(Floats values) {
  if constexpr (std::is_same_v<Format, Float16>) {
    const auto stored = narrow<Format>(values);
    return widen<Format>(reinterpret_cast<const std::byte*>(&stored));
  } else if constexpr (kIsNarrow<Format>) {
    return Format::decode(Format::encode(values));
  } else {
    return values;
  }
}

/// Column j of 16 sums elements j, j + 16, ... as a tree, whatever the width of a vector.
/// The span is used up.
TTNN_INLINE void add_squares(Span& span, double (&columns)[kNvfp4Block]) {
  for (Floats& values : span.at) values *= values;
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
                        std::int64_t row, std::int64_t first, int count) {
  constexpr int kBlocks = kSpan / kNvfp4Block;
  alignas(kLineBytes) std::uint32_t magnitudes[kBlocks][kNvfp4Block];
  write_span(reinterpret_cast<std::byte*>(magnitudes), sizeof magnitudes,
             [&](int i) TTNN_LAMBDA { return magnitude_bits(y.at[i]); });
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
  write_span(device.quant + (row * device.width + first) / 2, count / 2, [&](int i) TTNN_LAMBDA {
    const int block = i * kLanes / kNvfp4Block;
    const float multiplier = scales[block / kLanes].multiplier[block % kLanes];
    const auto pairs = bits_as<Native<std::uint64_t>>(Float4E2M1::encode(y.at[i] * multiplier));
    return __builtin_convertvector(pairs | pairs >> 28, Vector<std::uint8_t, kLanes / 2>);
  });
}

template <class Format>
static void finish_row_as(const Fusion& fusion, const Epilogue& device, std::int64_t row,
                          const std::byte* sum) {
  constexpr std::size_t kSize = sizeof(typename Format::Stored);
  const std::int64_t start = row * device.width;
  const auto each_span = [&](const auto& body) TTNN_LAMBDA {
    for (std::int64_t first = 0; first < device.width; first += kSpan) {
      body(first, device.width - first < kSpan ? static_cast<int>(device.width - first) : kSpan);
    }
  };
  Span span;
  const auto write = [&](std::byte* tensor, std::int64_t first, int count) TTNN_LAMBDA {
    write_span(tensor + (start + first) * kSize, count * kSize,
               [&](int i) TTNN_LAMBDA { return to_stored<Format>(span.at[i]); });
  };

  double columns[kNvfp4Block] = {};
  each_span([&](std::int64_t first, int count) TTNN_LAMBDA {
    const auto add = [&](int i, Floats v)
                         TTNN_LAMBDA { span.at[i] = rounded<Format>(span.at[i] + v); };
    read_span<Format>(sum, start + first, count,
                      [&](int i, Floats v) TTNN_LAMBDA { span.at[i] = v; });
    if (device.bias) read_parameter<Format>(device.bias, fusion.float32_bias, first, count, add);
    if (device.residual) read_span<Format>(device.residual, start + first, count, add);
    write(device.z, first, count);
    add_squares(span, columns);
  });
  if (device.weight == nullptr) return;

  double sum_of_squares = 0;
  for (const double column : columns) sum_of_squares += column;
  const float factor = inverse_rms(sum_of_squares, device.width, fusion.eps);
  const float scale = device.scale ? *device.scale : fusion.scale;
  const ScaleGrid grid{fusion.scale_layout, device.rows, device.width / kNvfp4Block};
  each_span([&](std::int64_t first, int count) TTNN_LAMBDA {
    read_span<Format>(device.z, start + first, count,
                      [&](int i, Floats z) TTNN_LAMBDA { span.at[i] = z * factor; });
    read_parameter<Format>(device.weight, fusion.float32_weight, first, count,
                           [&](int i, Floats w)
                               TTNN_LAMBDA { span.at[i] = rounded<Format>(span.at[i] * w); });
    if (device.y) write(device.y, first, count);
    if (fusion.quantization == Quantization::Fp8) {
      write_span(device.quant + start + first, count, [&, inverse = 1 / scale](int i) TTNN_LAMBDA {
        return narrow<Float8E4M3>(span.at[i] * inverse);
      });
    } else if (fusion.quantization == Quantization::Nvfp4) {
      write_nvfp4(span, scale, device, grid, row, first, count);
    }
  });
  if (fusion.quantization == Quantization::Nvfp4) pad_scales(device.scales, grid, row, 0, 1);
}

static void finish_row(DType dtype, const Fusion& fusion, const Epilogue& device, std::int64_t row,
                       const std::byte* sum) {
  visit_fused_format(
      dtype, [&]<class Format>(Format) { finish_row_as<Format>(fusion, device, row, sum); });
}

}  // namespace ttnn_ccl::kernels::cpu
