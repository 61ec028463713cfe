// Every instruction set, against doubles, and with the work cut up in two ways.
#include "runtime/cpu/invariant.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "kernels/common/formats.hpp"
#include "runtime/cpu/isa.hpp"

namespace ttnn_ccl::test {
namespace {

using kernels::BFloat16;
using Halves = std::vector<std::uint16_t>;

Halves normal(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Halves values(count);
  std::ranges::generate(values, [&] {
    return kernels::to_stored<BFloat16>(std::normal_distribution<float>()(random));
  });
  return values;
}

double wide(std::uint16_t value) { return kernels::to_wide<BFloat16>(value); }

cpu::Stack stack_of(void* data, DType dtype, std::int64_t rows, std::int64_t width) {
  return {static_cast<std::byte*>(data), dtype, 1, rows, width};
}

TEST(Invariant, ARowOfAProductHasTheSameBitsAlone) {
  constexpr std::int64_t kRows = 39;
  constexpr std::int64_t kInputs = 96;
  constexpr std::int64_t kOutputs = 75;
  Halves x = normal(kRows * kInputs, 1);
  Halves panels = normal(80 * kInputs, 2);
  cpu::Span span{0, kOutputs};
  for (const auto* set : cpu::runnable_invariant_kernels()) {
    const auto product = [&](std::int64_t first, std::int64_t rows) {
      std::vector<float> y(rows * kOutputs);
      cpu::run({.input = stack_of(&x[first * kInputs], DType::BFloat16, rows, kInputs),
                .gathered_inputs = {},
                .is_replicated = false,
                .norm_weight = {},
                .epsilon = 0,
                .panels = stack_of(panels.data(), DType::BFloat16, 5, 16 * kInputs),
                .spans = stack_of(&span, DType::Int32, 1, 2),
                .bias = {},
                .residual = {},
                .activation = kernels::cpu::Activation::Silu,
                .is_gated = false,
                .output = stack_of(y.data(), DType::Float32, rows, kOutputs)},
               *set);
      return y;
    };
    const std::vector<float> all = product(0, kRows);
    for (std::int64_t row = 0; row < kRows; ++row) {
      const std::vector<float> alone = product(row, 1);
      for (std::int64_t n = 0; n < kOutputs; ++n) {
        double sum = 0;
        for (std::int64_t k = 0; k < kInputs; ++k) {
          const std::int64_t at = n / 16 * 16 * kInputs + k / 2 * 32 + n % 16 * 2 + k % 2;
          sum += wide(x[row * kInputs + k]) * wide(panels[at]);
        }
        ASSERT_NEAR(alone[n], sum / (1 + std::exp(-sum)), 1e-4) << set->name;
        ASSERT_EQ(alone[n], all[row * kOutputs + n]) << set->name;
      }
    }
  }
}

TEST(Invariant, ADecodedTokenAttendsAsItDoesInAPrompt) {
  constexpr int kTokens = 64;
  constexpr std::int64_t kDim = 70;
  Halves qkv = normal(3 * kDim * kTokens, 3);
  const auto element = [&](std::int64_t token, std::int64_t part, std::int64_t i) {
    return wide(qkv[(3 * token + part) * kDim + i]);
  };
  cpu::InvariantAttention::Heads heads{0, 1, 0, 1};
  for (const auto* set : cpu::runnable_invariant_kernels()) {
    const auto attend = [&](int at_once) {
      Halves cache(2 * kDim * kTokens, 0xFFFF);
      Halves y(kTokens * kDim);
      for (int first = 0; first < kTokens; first += at_once) {
        cpu::InvariantAttention::Run run{0, at_once, 0, first};
        cpu::run({.qkv = stack_of(&qkv[3 * kDim * first], DType::BFloat16, at_once, 3 * kDim),
                  .runs = stack_of(&run, DType::Int32, 1, 4),
                  .heads = stack_of(&heads, DType::Int32, 1, 4),
                  .angles = {},
                  .cache = stack_of(cache.data(), DType::BFloat16, 2L * kTokens, kDim),
                  .kv_slots = 1,
                  .capacity = kTokens,
                  .group = 1,
                  .scale = 0.125F,
                  .output = stack_of(&y[first * kDim], DType::BFloat16, at_once, kDim)},
                 *set);
      }
      return y;
    };
    const Halves decoded = attend(1);
    ASSERT_EQ(decoded, attend(kTokens)) << set->name;
    for (int token = 0; token < kTokens; ++token) {
      std::array<double, kDim> sums{};
      double total = 0;
      for (int key = 0; key <= token; ++key) {
        double score = 0;
        for (int i = 0; i < kDim; ++i) score += element(token, 0, i) * element(key, 1, i) / 8;
        total += std::exp(score);
        for (int i = 0; i < kDim; ++i) sums[i] += std::exp(score) * element(key, 2, i);
      }
      for (int i = 0; i < kDim; ++i) {
        ASSERT_NEAR(wide(decoded[token * kDim + i]), sums[i] / total, 1e-2) << set->name;
      }
    }
  }
}

}  // namespace
}  // namespace ttnn_ccl::test
