// The fused all-reduce, stage by stage, on every backend.
#include <gtest/gtest.h>

#include <chrono>
#include <limits>

#include "tests/cpp/support/backends.hpp"
#include "tests/cpp/support/fused_harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using enum AllReduceFusionOp;
using enum DType;

constexpr AllReduceFusionOp kFp8 = ResidualRmsNormOutQuantFp8;
constexpr AllReduceFusionOp kNvfp4 = ResidualRmsNormOutQuantNvfp4;
constexpr DType kDTypes[] = {BFloat16, Float16, Float32};
constexpr AllReduceStrategy kStrategies[] = {AllReduceStrategy::OneShot,
                                             AllReduceStrategy::TwoShot};

/// Random tensors for one call. Every device has a weight of its own.
struct Problem {
  Problem(const Mesh& mesh, DType dtype, const Shape& shape)
      : input(normal_tensor(mesh, dtype, shape, 1)),
        options{.residual = normal_tensor(mesh, dtype, shape, 2),
                .norm_weight = normal_tensor(mesh, dtype, {shape.back()}, 3),
                .scale = 0.7} {}

  testing::AssertionResult works(AllReduceFusionOp op) {
    for (const AllReduceStrategy strategy : kStrategies) {
      options.strategy = strategy;
      if (auto result = fuses(input, op, options); !result) {
        return result << (strategy == AllReduceStrategy::OneShot ? " (one-shot)" : " (two-shot)");
      }
    }
    return testing::AssertionSuccess();
  }

  Tensor input;
  FusedOptions options;
};

/// With z = 1 and no eps the norm is the weight, so the encoders see exactly `values`.
Problem passing_through(const Mesh& one_device, DType dtype, const Shard& values) {
  Problem problem(one_device, dtype, {1, std::ssize(values)});
  upload(problem.input, {Shard(values.size(), encode(dtype, 1))});
  upload(problem.options.residual.value(), {Shard(values.size())});
  upload(problem.options.norm_weight.value(), {values});
  problem.options.eps = 0;
  return problem;
}

using Fused = BackendTest;
INSTANTIATE_TEST_SUITE_P(On, Fused, testing::ValuesIn(all_backends()),
                         testing::PrintToStringParamName());

TEST_P(Fused, EveryPatternWithAndWithoutABias) {
  const Mesh mesh = open({3});
  for (const DType dtype : kDTypes) {
    Problem plain(mesh, dtype, {2, 2, 80});
    Problem biased = plain;
    biased.options.bias = normal_tensor(mesh, dtype, {80}, 4);
    for (const AllReduceFusionOp op : {None, RmsNorm, ResidualRmsNorm, ResidualRmsNormQuantFp8,
                                       ResidualRmsNormQuantNvfp4, kFp8, kNvfp4}) {
      EXPECT_TRUE(plain.works(op));
      EXPECT_TRUE(biased.works(op));
    }
  }
}

TEST_P(Fused, TakesAnyNumberOfRowsOfAnyWidth) {
  const Mesh mesh = open({2});
  for (const Shape& shape : {Shape{1}, Shape{3, 7}, Shape{0, 64}, Shape{2, 0}, Shape{70, 33},
                             Shape{3, 2880}, Shape{1, 9001}}) {
    for (const DType dtype : {BFloat16, Float32})
      EXPECT_TRUE(Problem(mesh, dtype, shape).works(kFp8));
  }
}

TEST_P(Fused, TakesAnyGroupSize) {
  for (const int size : {1, 2, 5, 8, 9, 17}) {
    EXPECT_TRUE(Problem(open({size}), Float16, {3, 48}).works(kNvfp4));
  }
}

TEST_P(Fused, RunsOnceInEachGroupOfAClusterAxis) {
  Problem problem(open({2, 3}), BFloat16, {5, 32});
  for (const int axis : {0, 1}) {
    problem.options.cluster_axis = axis;
    EXPECT_TRUE(problem.works(kNvfp4)) << "axis " << axis;
  }
}

// More than one tile of 128 rows by 4 blocks each way, and padding in both.
TEST_P(Fused, StoresBlockScalesInEitherLayout) {
  const Mesh mesh = open({2});
  for (const Shape& shape : {Shape{131, 80}, Shape{0, 80}}) {
    Problem problem(mesh, BFloat16, shape);
    for (const ScaleLayout layout : {ScaleLayout::Swizzled, ScaleLayout::Linear}) {
      problem.options.scale_layout = layout;
      EXPECT_TRUE(problem.works(kNvfp4));
    }
  }
}

TEST_P(Fused, TakesFloat32ParametersAndEachDevicesOwnScale) {
  const Mesh mesh = open({3});
  const Tensor scale = Tensor::empty(mesh, Float32, Shape{1});
  upload(scale, {{encode(Float32, 1e-3)}, {encode(Float32, 0.3)}, {encode(Float32, 448)}});
  Problem problem(mesh, Float16, {4, 96});
  problem.options.norm_weight = normal_tensor(mesh, Float32, {96}, 4);
  problem.options.bias = normal_tensor(mesh, Float32, {96}, 5);
  problem.options.scale = scale;
  problem.options.eps = 0.25;
  EXPECT_TRUE(problem.works(kFp8));
  EXPECT_TRUE(problem.works(kNvfp4));
}

TEST_P(Fused, SumsInfinitiesNansAndSignedZerosByBits) {
  const Mesh mesh = open({4});
  for (const DType dtype : kDTypes) {
    const Tensor input = random_tensor(mesh, dtype, Shape{5, 200});
    for (const AllReduceStrategy strategy : kStrategies) {
      EXPECT_TRUE(fuses(input, None,
                        {.bias = random_tensor(mesh, dtype, Shape{200}), .strategy = strategy}));
    }
  }
}

TEST_P(Fused, WaitsForALateDevice) {
  const Mesh mesh = open({4});
  for (const int late : {0, 3}) {
    const Delay delay(late, std::chrono::microseconds(200));
    for (const AllReduceStrategy strategy : kStrategies) {
      for (const std::int64_t rows : {13, 1, 0, 13}) {
        Problem problem(mesh, BFloat16, {rows, 128});
        problem.options.strategy = strategy;
        EXPECT_TRUE(fuses(problem.input, kFp8, problem.options));
      }
    }
  }
}

TEST_P(Fused, QuantisesEvery16BitValue) {
  const Mesh mesh = open({1});
  for (const DType dtype : {BFloat16, Float16}) {
    const Problem problem = passing_through(mesh, dtype, every_code(dtype));
    EXPECT_TRUE(fuses(problem.input, kFp8, problem.options));
    EXPECT_TRUE(fuses(problem.input, kNvfp4, problem.options));
  }
}

TEST_P(Fused, GivesTheKnownBytesForOneNvfp4Block) {
  Shard block;
  for (const double value :
       {6.0, -3.0, 1.5, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, -0.1, 0.0, -0.0, 4.0, -6.0, 0.5}) {
    block.push_back(encode(Float32, value));
  }
  Problem problem = passing_through(open({1}), Float32, block);
  problem.options.scale_layout = ScaleLayout::Linear;
  const auto results = all_reduce_fused(problem.input, ResidualRmsNormQuantNvfp4, problem.options);
  EXPECT_EQ(download(results[0])[0], (Shard{0xD7, 0x13, 0x32, 0x54, 0x76, 0x08, 0x68, 0x1F}));
  EXPECT_EQ(download(results[1])[0], Shard{0x33});
}

TEST(BadFusedCall, NamesTheArgumentAndTheRule) {
  const Mesh mesh = MeshDevice::open({2});
  Problem good(mesh, BFloat16, {3, 32});
  const auto refuses = [&](auto field, const auto& value, std::string_view reason) {
    FusedOptions options = good.options;
    options.*field = value;
    return throws([&] { all_reduce_fused(good.input, kNvfp4, options); }, reason);
  };
  const auto empty = [&](DType dtype, const Shape& shape) {
    return Tensor::empty(mesh, dtype, shape);
  };
  using Options = FusedOptions;
  EXPECT_TRUE(refuses(&Options::residual, std::nullopt, "all_reduce_fused: residual is missing"));
  EXPECT_TRUE(refuses(&Options::residual, empty(BFloat16, {32}), "it must have [3, 32]"));
  EXPECT_TRUE(refuses(&Options::residual, empty(Float32, {3, 32}), "residual has dtype float32"));
  EXPECT_TRUE(refuses(&Options::norm_weight, std::nullopt, "norm_weight is missing"));
  EXPECT_TRUE(refuses(&Options::norm_weight, empty(BFloat16, {31}), "it must have [32]"));
  EXPECT_TRUE(refuses(&Options::bias, empty(Float16, {32}), "bias has dtype float16"));
  EXPECT_TRUE(refuses(&Options::bias, normal_tensor(MeshDevice::open({2}), BFloat16, {32}, 0),
                      "bias is on another mesh"));
  EXPECT_TRUE(refuses(&Options::scale, std::nullopt, "scale is missing"));
  EXPECT_TRUE(refuses(&Options::scale, empty(Float32, {2}), "it must have one element"));
  for (const double scale : {0.0, -1.0, 1e300, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_TRUE(refuses(&Options::scale, scale, "must be positive and finite")) << scale;
  }
  EXPECT_TRUE(refuses(&Options::eps, -1.0, "eps is -1"));
  EXPECT_TRUE(throws([&] { Problem(mesh, Float16, {3, 24}).works(kNvfp4); }, "a multiple of 16"));
  EXPECT_TRUE(throws([&] { all_reduce_fused(empty(Int32, {4}), None); }, "has dtype int32"));
  EXPECT_TRUE(good.works(kNvfp4));
}

TEST(Replication, OfFusedResultsNeedsThatOfEveryOperand) {
  Problem problem(MeshDevice::open({2, 2}), Float32, {1, 16});
  problem.options.residual.value().set_replicated(0b11);
  problem.options.norm_weight.value().set_replicated(0b10);
  for (const Tensor& result : all_reduce_fused(problem.input, kNvfp4, problem.options)) {
    EXPECT_EQ(result.replicated(), 0b10U);
  }
}

}  // namespace
}  // namespace ttnn_ccl::test
