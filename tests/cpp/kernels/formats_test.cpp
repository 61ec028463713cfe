// The narrow floats: first their scalar conversions, and then each backend's own.
#include "kernels/common/formats.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "tests/cpp/support/backends.hpp"

namespace ttnn_ccl::test {
namespace {

using enum DType;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class Format>
void expect_exact_decoding(DType dtype) {
  for (const Bits code : every_code(dtype)) {
    const float value = Format::decode(static_cast<std::uint32_t>(code));
    ASSERT_TRUE(
        same(Float32, std::bit_cast<std::uint32_t>(value), encode(Float32, decode(dtype, code))))
        << dtype << " code " << code << " gives " << value;
  }
}

/// Every value of the format, every tie between two, and the float32 on either side of each.
std::vector<float> rounding_cases(DType dtype) {
  std::vector<float> cases{kInfinity, -kInfinity, std::numeric_limits<float>::max(),
                           std::bit_cast<float>(0x7F800001U), std::bit_cast<float>(0xFFFFFFFFU)};
  for (const Bits code : every_code(dtype)) {
    const double value = decode(dtype, code);
    if (!std::isfinite(value)) continue;
    double next = decode(dtype, code + 1);
    if (!std::isfinite(next)) next = 2 * value - decode(dtype, code - 1);  // Where overflow begins.
    for (const double point : {value, (value + next) / 2}) {
      const auto exact = static_cast<float>(point);
      cases.insert(cases.end(),
                   {std::nextafter(exact, -kInfinity), exact, std::nextafter(exact, kInfinity)});
    }
  }
  return cases;
}

template <class Format>
void expect_nearest_even(DType dtype) {
  for (const float value : rounding_cases(dtype)) {
    ASSERT_TRUE(same(dtype, Format::encode(value), encode(dtype, value)))
        << dtype << " rounds " << value << " to code " << Format::encode(value);
  }
}

TEST(Formats, TheReferenceKnowsItsLandmarks) {
  EXPECT_EQ(decode(BFloat16, 0xC049), -3.140625);
  EXPECT_EQ(decode(Float16, 0x7BFF), 65504.0);
  EXPECT_EQ(decode(Float16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode(Float8E4M3, 0x7E), 448.0);
  EXPECT_EQ(encode(BFloat16, 257.0), encode(BFloat16, 256.0));
  EXPECT_EQ(encode(BFloat16, 259.0), encode(BFloat16, 260.0));
  EXPECT_EQ(encode(Float16, 65520.0), 0x7C00U);
}

TEST(Formats, DecodeEveryCode) {
  expect_exact_decoding<kernels::BFloat16>(BFloat16);
  expect_exact_decoding<kernels::Float16>(Float16);
  expect_exact_decoding<kernels::Float8E4M3>(Float8E4M3);
}

TEST(Formats, RoundToNearestEvenAroundEveryTie) {
  expect_nearest_even<kernels::BFloat16>(BFloat16);
  expect_nearest_even<kernels::Float16>(Float16);
  expect_nearest_even<kernels::Float8E4M3>(Float8E4M3);
}

class Numbers : public BackendTest {
 protected:
  /// The all_reduce of one value from each device.
  static double reduced(DType dtype, ReduceType op, const std::vector<double>& values,
                        Topology topology = Topology::Direct) {
    std::vector<Shard> shards(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) shards[i] = {encode(dtype, values[i])};
    const Tensor input = Tensor::empty(open({std::ssize(values)}), dtype, Shape{1});
    upload(input, shards);
    return decode(dtype, download(all_reduce(input, op, {.topology = topology}))[0][0]);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Numbers, testing::ValuesIn(all_backends()),
                         testing::PrintToStringParamName());

// The mean of two adjacent codes is a tie.
TEST_P(Numbers, EveryCodeIsMovedAndEveryTieRounded) {
  for (const DType dtype : {BFloat16, Float16, Float8E4M3}) {
    const Shard codes = every_code(dtype);
    Shard next = codes;
    std::ranges::rotate(next, next.begin() + 1);
    const Tensor input = Tensor::empty(open({2}), dtype, Shape{std::ssize(codes)});
    upload(input, {codes, next});
    EXPECT_TRUE(gathers(input, 0));
    EXPECT_TRUE(all_reduces(input, ReduceType::Mean));
    EXPECT_TRUE(all_reduces(input, ReduceType::Max));
  }
}

TEST_P(Numbers, NarrowSumsAreRoundedOnce) {
  for (const Topology topology : kTopologies) {
    EXPECT_EQ(reduced(BFloat16, ReduceType::Sum, {1, 1, 1, 256, 1}, topology), 260);
    EXPECT_EQ(reduced(Float16, ReduceType::Mean, {65504, 65504, 65504}, topology), 65504);
  }
}

TEST_P(Numbers, DirectSumsFollowTheTree) {
  EXPECT_EQ(reduced(Float32, ReduceType::Sum, {0x1p24, 0, 1, 1, -0x1p24}), 2);
}

TEST_P(Numbers, ExtremesKeepNanAndOrderZeros) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : {BFloat16, Float32, Float64}) {
    for (const ReduceType op : {ReduceType::Max, ReduceType::Min}) {
      EXPECT_TRUE(std::isnan(reduced(dtype, op, {nan, 1})));
      EXPECT_TRUE(std::isnan(reduced(dtype, op, {1, nan})));
      EXPECT_EQ(std::signbit(reduced(dtype, op, {0.0, -0.0})), op == ReduceType::Min);
      EXPECT_EQ(std::signbit(reduced(dtype, op, {-0.0, 0.0})), op == ReduceType::Min);
    }
  }
}

TEST_P(Numbers, SubnormalsAreKept) {
  EXPECT_EQ(reduced(Float32, ReduceType::Sum, {0x1p-149, 0x1p-149}), 0x1p-148);
}

}  // namespace
}  // namespace ttnn_ccl::test
