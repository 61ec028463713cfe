#include "runtime/cpu/product.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "runtime/cpu/isa.hpp"
#include "tests/cpp/support/intercept.hpp"

namespace ttnn_ccl::test {
namespace {

TEST(Product, HasTheSameBitsOnEveryInstructionSet) {
  constexpr std::int64_t kWidth = 208;
  std::mt19937 random(1);
  const auto normal = [&](std::int64_t count) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
    return values;
  };
  for (const std::int64_t rows : {1, 6, 16}) {
    for (const std::int64_t outputs : {1, 7, 8, 17, 64, 1001}) {
      std::vector<float> x = normal(rows * kWidth);
      std::vector<float> weight = normal(outputs * kWidth);
      std::vector<std::vector<float>> results;
      for (const auto* kernels : cpu::runnable_kernels()) {
        use_kernels(kernels);
        cpu::run(cpu::Products{
            {reinterpret_cast<std::byte*>(weight.data()), reinterpret_cast<std::byte*>(x.data()),
             results.emplace_back(rows * outputs).data(), outputs,
             kWidth * std::int64_t{sizeof(float)}, rows, outputs},
            1,
            0,
            0});
        EXPECT_EQ(results.back(), results.front()) << kernels->name;
      }
      use_kernels(nullptr);
      const double last = std::inner_product(x.end() - kWidth, x.end(), weight.end() - kWidth, 0.0);
      EXPECT_NEAR(results.front().back(), last, 1e-4);
    }
  }
}

}  // namespace
}  // namespace ttnn_ccl::test
