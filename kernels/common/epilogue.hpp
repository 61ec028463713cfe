// The arithmetic of a fused all-reduce's epilogue, on scalars and on vectors.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/dtype.hpp"
#include "core/epilogue.hpp"
#include "kernels/common/formats.hpp"

namespace ttnn_ccl::kernels {

/// `1 / sqrt(mean + eps)`, in the type of `sum_of_squares` and then rounded to float32.
template <class Sum>
TTNN_INLINE float inverse_rms(Sum sum_of_squares, std::int64_t width, float eps) {
  const Sum mean = sum_of_squares / static_cast<Sum>(width) + eps;
  if constexpr (std::is_same_v<Sum, float>) {
    return 1 / __builtin_sqrtf(mean);
  } else {
    return static_cast<float>(1 / __builtin_sqrt(mean));
  }
}

/// The bits of |value|. Their maximum as integers is that of the magnitudes, with NaN on top.
template <class F>
TTNN_INLINE Like<std::uint32_t, F> magnitude_bits(F value) {
  return bits_as<Like<std::uint32_t, F>>(value) & kFloatMagnitude;
}

template <class F>
struct Nvfp4Scale {
  Like<std::uint32_t, F> code;  ///< Stored with the block.
  F multiplier;                 ///< Takes the block's values into the range of Float4E2M1.
};

template <class F>
TTNN_INLINE Nvfp4Scale<F> nvfp4_scale(F largest_magnitude, float global_scale) {
  const auto code = Float8E4M3::encode(global_scale * (largest_magnitude * (1.0F / 6)));
  const F stored = Float8E4M3::decode(code);
  return {code, stored == 0 ? F{} : global_scale / stored};
}

/// Zeroes row `row`'s share of the padding of the scales. `worker` is one of `workers` doing so.
TTNN_INLINE void pad_scales(std::byte* scales, const ScaleGrid& grid, std::int64_t row, int worker,
                            int workers) {
  for (auto block = grid.blocks + worker; block < grid.padded_blocks(); block += workers) {
    scales[grid.index(row, block)] = std::byte{0};
  }
  for (auto spare = grid.rows + row; spare < grid.padded_rows(); spare += grid.rows) {
    for (std::int64_t quad = worker; quad * 4 < grid.blocks; quad += workers) {
      *reinterpret_cast<std::uint32_t*>(scales + grid.index(spare, quad * 4)) = 0;
    }
  }
}

}  // namespace ttnn_ccl::kernels
