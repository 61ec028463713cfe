// What follows the sum in a fused all-reduce. With rT as rounding to the tensor's type:
//
//   z = rT(rT(sum + bias) + residual)
//   y = rT(z * (1 / sqrt(mean(z * z) + eps)) * weight)
//   quant, scales = quantize(y)
#pragma once

#include <cstddef>
#include <cstdint>

namespace ttnn_ccl {

enum class Quantization : std::uint8_t { None, Fp8, Nvfp4 };

/// The order of NVFP4's block scales.
enum class ScaleLayout : std::uint8_t { Swizzled, Linear };

/// The part of an epilogue that all devices share.
struct Fusion {
  Quantization quantization = Quantization::None;
  ScaleLayout scale_layout = ScaleLayout::Swizzled;
  bool float32_bias = false;  ///< Otherwise it has the tensor's type.
  bool float32_weight = false;
  float eps = 0;
  float scale = 1;  ///< For a device that has none in memory.
};

/// One device's memory. A null input skips its step, and a null output is not written.
struct Epilogue {
  std::int64_t rows = 0;
  std::int64_t width = 0;
  const std::byte* bias = nullptr;
  const std::byte* residual = nullptr;
  const std::byte* weight = nullptr;
  const float* scale = nullptr;
  std::byte* z = nullptr;  ///< Always there. It also holds the sum until the epilogue runs.
  std::byte* y = nullptr;  ///< May be `z`.
  std::byte* quant = nullptr;
  std::byte* scales = nullptr;
};

inline constexpr int kNvfp4Block = 16;

/// Where the scale of each block of each row lies. The swizzled layout is made of tiles of 128 rows
/// by 4 blocks, as Blackwell's matrix instructions read them, and is padded with zeros.
struct ScaleGrid {
  ScaleLayout layout;
  std::int64_t rows;
  std::int64_t blocks;

  constexpr bool swizzled() const { return layout == ScaleLayout::Swizzled; }
  constexpr std::int64_t padded_rows() const {
    return swizzled() ? (rows + 127) / 128 * 128 : rows;
  }
  constexpr std::int64_t padded_blocks() const {
    return swizzled() ? (blocks + 3) / 4 * 4 : blocks;
  }

  constexpr std::int64_t index(std::int64_t row, std::int64_t block) const {
    if (!swizzled()) return row * blocks + block;
    const std::int64_t tile = (row >> 7) * (padded_blocks() >> 2) + (block >> 2);
    return tile * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 + (block & 3);
  }
};

}  // namespace ttnn_ccl
