// A float32 matrix times a few vectors, as in decoding. Included once for each instruction set.
//
// That is one pass over the weights, which memory serves faster in several streams than in BLAS's
// one. Each lane of a line has a running sum, so all instruction sets give the same bits.
#pragma once

#include "kernels/common/operators.hpp"
#include "kernels/cpu/vector.hpp"

namespace ttnn_ccl::kernels::cpu {

/// The outputs `first`, `first + step`, and so on, `kStrands` in all.
template <int kStrands>
TTNN_INLINE void multiply_rows(const Product& product, std::int64_t vector, std::int64_t first,
                               std::int64_t step) {
  using Values = WideLine<Plain<float>>;
  constexpr int kLineFloats = kLineBytes / sizeof(float);
  constexpr std::int64_t kAhead = 512;
  const std::int64_t row_bytes = product.row_bytes;
  Values sums[kStrands]{};
  for (std::int64_t at = 0; at < row_bytes; at += kLineBytes) {
    const auto x = load_pack<Values>(product.vectors + vector * row_bytes + at);
    TTNN_UNROLL
    for (int i = 0; i < kStrands; ++i) {
      const std::byte* const weights = product.matrix + (first + i * step) * row_bytes + at;
      __builtin_prefetch(weights + kAhead, 0, 2);  // To L2, which has more requests in flight.
      const auto terms = combine<ReduceType::Prod>(load_pack<Values>(weights), x);
      sums[i] = combine<ReduceType::Sum>(sums[i], terms);
    }
  }
  for (int i = 0; i < kStrands; ++i) {
    auto lanes = bits_as<Pack<Vector<float, 4>, kLineFloats / 4>>(sums[i]);
    const auto four = (lanes.at[0] + lanes.at[1]) + (lanes.at[2] + lanes.at[3]);
    product.results[vector * product.result_stride + first + i * step] =
        (four[0] + four[1]) + (four[2] + four[3]);
  }
}

/// All vectors but the first find the rows in the cache.
template <int kStrands>
static void multiply_rows(const Product& product, std::int64_t first, std::int64_t step) {
  for (std::int64_t vector = 0; vector < product.vector_count; ++vector) {
    multiply_rows<kStrands>(product, vector, first, step);
  }
}

static void multiply(const Product& product) {
  constexpr int kStrands = 8;
  // Odd, so that the strands do not compete for the same cache sets.
  const std::int64_t step = product.rows < kStrands ? 0 : (product.rows / kStrands - 1) | 1;
  for (std::int64_t row = 0; row < step; ++row) multiply_rows<kStrands>(product, row, step);
  std::int64_t row = step * kStrands;
  for (; row + kStrands <= product.rows; row += kStrands) multiply_rows<kStrands>(product, row, 1);
  for (; row < product.rows; ++row) multiply_rows<1>(product, row, 0);
}

}  // namespace ttnn_ccl::kernels::cpu
