// The step that follows a row-parallel matmul, in one pass: sum, bias, residual, RMSNorm and
// quantisation. core/epilogue.hpp has the arithmetic. Names and output order are TensorRT-LLM's.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "core/epilogue.hpp"
#include "ops/collectives.hpp"

namespace ttnn_ccl {

enum class AllReduceFusionOp : std::uint8_t {
  None,                          ///< (sum)
  RmsNorm,                       ///< (norm)
  ResidualRmsNorm,               ///< (norm, residual)
  ResidualRmsNormQuantFp8,       ///< (quant, residual)
  ResidualRmsNormQuantNvfp4,     ///< (quant, scales, residual)
  ResidualRmsNormOutQuantFp8,    ///< (norm, quant, residual)
  ResidualRmsNormOutQuantNvfp4,  ///< (norm, quant, scales, residual)
};

/// Each device uses its own shard of every tensor. What a pattern does not need is ignored.
struct FusedOptions {
  std::optional<Tensor> residual{};     ///< Like the input.
  std::optional<Tensor> norm_weight{};  ///< [H], in the input's dtype or float32.
  std::optional<Tensor> bias{};         ///< Like the weight.
  /// A number, or one float32 on each device. FP8 divides by it and NVFP4 multiplies.
  std::optional<std::variant<double, Tensor>> scale{};
  double eps = 1e-6;
  ScaleLayout scale_layout = ScaleLayout::Swizzled;
  AllReduceStrategy strategy = AllReduceStrategy::Auto;
  std::optional<std::int64_t> cluster_axis{};
  Host* host = nullptr;
};

/// `input` is [..., H], in float16, bfloat16 or float32.
std::vector<Tensor> all_reduce_fused(const Tensor& input, AllReduceFusionOp fusion_op,
                                     const FusedOptions& options = {});

}  // namespace ttnn_ccl
