// The FP8 and FP4 encoders, on every value that a 16-bit norm can give them.
#include <gtest/gtest.h>

#include <limits>

#include "kernels/common/formats.hpp"
#include "tests/cpp/support/harness.hpp"

#if __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#if __has_include(<cuda_fp4.h>)
#include <cuda_fp4.h>
#endif

namespace ttnn_ccl::test {
namespace {

template <class Format>
void expect_agreement_with(const auto& other_encoder) {
  for (const DType dtype : {DType::BFloat16, DType::Float16}) {
    for (const Bits code : every_code(dtype)) {
      // A scale other than 1 fills the bits that a 16-bit value leaves zero.
      for (const float scale : {1.0F, 0.7F}) {
        const float value = static_cast<float>(decode(dtype, code)) * scale;
        ASSERT_EQ(Bits{Format::encode(value)}, Bits{other_encoder(value)}) << "for " << value;
      }
    }
  }
}

TEST(Encoders, TheReferenceKnowsItsLandmarks) {
  const auto fp8 = [](double value) { return encode(DType::Float8E4M3, value); };
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_EQ((Shard{fp8(17), fp8(19), fp8(0x1p-10), fp8(465), fp8(nan), fp8(-0.0)}),
            (Shard{0x58, 0x5A, 0x00, 0x7E, 0x7F, 0x80}));

  Shard codes;
  for (const double value :
       {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, 0.25, 0.75, 5.0, -7.0, nan}) {
    codes.push_back(encode_fp4(value));
  }
  EXPECT_EQ(codes, (Shard{0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 2, 6, 15, 7}));
}

TEST(Encoders, Fp8AgreesWithASearchOfItsValues) {
  expect_agreement_with<kernels::Float8E4M3>(
      [](float value) { return encode(DType::Float8E4M3, value); });
}

TEST(Encoders, Fp4AgreesWithASearchOfItsValues) {
  expect_agreement_with<kernels::Float4E2M1>(encode_fp4);
}

#if __has_include(<cuda_fp8.h>)
TEST(Encoders, Fp8AgreesWithNvidias) {
  expect_agreement_with<kernels::Float8E4M3>(
      [](float value) { return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3); });
}
#endif

#if __has_include(<cuda_fp4.h>)
TEST(Encoders, Fp4AgreesWithNvidias) {
  expect_agreement_with<kernels::Float4E2M1>(
      [](float value) { return __nv_cvt_float_to_fp4(value, __NV_E2M1, cudaRoundNearest); });
}
#endif

}  // namespace
}  // namespace ttnn_ccl::test
