// Runs the fused all-reduce through the public API, and checks each stage given the one before.
#pragma once

#include <gtest/gtest.h>

#include "tests/cpp/support/harness.hpp"

namespace ttnn_ccl::test {

/// Finite values near 1: one NaN would spread over its whole row, and hide the norm.
Tensor normal_tensor(const Mesh& mesh, DType dtype, const Shape& shape, unsigned seed);

/// The sum and the residual must be exact, the norm close to float64's, and the FP8 or NVFP4 bytes
/// exact given that norm.
testing::AssertionResult fuses(const Tensor& input, AllReduceFusionOp op,
                               const FusedOptions& options);

}  // namespace ttnn_ccl::test
