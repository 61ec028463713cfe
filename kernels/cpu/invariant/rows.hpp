// Kernels on one row. Each lane sums the elements that fall to it, and the lanes then join.
#pragma once

#include "kernels/cpu/invariant/lanes.hpp"

namespace ttnn_ccl::kernels::cpu {

static void convert(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype,
                    std::int64_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
    return;
  }
  for (std::int64_t at = 0; at < count; at += kLanes) {
    store_floats(to, to_dtype, at, count, load_floats(from, from_dtype, at, count));
  }
}

static void rms_norm(const std::byte* row, DType dtype, const std::byte* weight, DType weight_dtype,
                     float epsilon, std::byte* output, DType output_dtype, std::int64_t count) {
  Floats squares{};
  for (std::int64_t at = 0; at < count; at += kLanes) {
    const Floats x = load_floats(row, dtype, at, count);
    squares = multiply_add(x, x, squares);
  }
  const float scale =
      1 / __builtin_sqrtf(sum_of_lanes(squares) / static_cast<float>(count) + epsilon);
  for (std::int64_t at = 0; at < count; at += kLanes) {
    const Floats x = load_floats(row, dtype, at, count);
    Floats normed = x * scale * load_floats(weight, weight_dtype, at, count);
    if (output_dtype != dtype) {
      std::byte rounded[sizeof(Floats)];
      store_floats(rounded, dtype, 0, kLanes, normed);
      normed = load_floats(rounded, dtype, 0, kLanes);
    }
    store_floats(output, output_dtype, at, count, normed);
  }
}

/// The output is float32.
static void log_softmax(const std::byte* row, DType dtype, std::byte* output, std::int64_t count) {
  const auto logits = [&](std::int64_t at) TTNN_LAMBDA {
    return first_lanes(load_floats(row, dtype, at, count), count - at, -kInfinity);
  };
  Floats peaks = everywhere(-kInfinity);
  for (std::int64_t at = 0; at < count; at += kLanes) {
    const Floats x = logits(at);
    peaks = x > peaks ? x : peaks;
  }
  const float peak = max_of_lanes(peaks);
  // A vocabulary is long, and a float32 sum that had met the peak would drop its smallest terms.
  constexpr std::int64_t kSpan = 512;
  double sum = 0;
  for (std::int64_t start = 0; start < count; start += kSpan) {
    Floats sums{};
    for (auto at = start; at < smaller(start + kSpan, count); at += kLanes) {
      sums += exp_of(logits(at) - peak);
    }
    sum += sum_of_lanes(sums);
  }
  const auto log_sum = static_cast<float>(__builtin_log(sum));
  for (std::int64_t at = 0; at < count; at += kLanes) {
    store_floats(output, DType::Float32, at, count, logits(at) - peak - log_sum);
  }
}

static std::int64_t argmax(const std::byte* row, DType dtype, std::int64_t count) {
  // Each lane keeps its largest element, and where the vector began in which it first had that.
  Floats peaks = everywhere(-kInfinity);
  Codes starts{};
  for (std::int64_t at = 0; at < count; at += kLanes) {
    Floats x = first_lanes(load_floats(row, dtype, at, count), count - at, -kInfinity);
    x = x <= kInfinity ? x : everywhere(kInfinity);  // A NaN.
    starts = x > peaks ? Codes{} + static_cast<std::uint32_t>(at) : starts;
    peaks = x > peaks ? x : peaks;
  }
  const float peak = max_of_lanes(peaks);
  if (__builtin_isinf(peak) != 0) return -1;
  std::int64_t first = count;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (peaks[lane] == peak) first = smaller(first, starts[lane] + lane);
  }
  return first;
}

}  // namespace ttnn_ccl::kernels::cpu
