// The atomics under contention, with the same cases on host threads and on a GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <random>

#include "runtime/cuda/cuda.hpp"
#include "tests/cpp/kernels/atomics_jobs.hpp"
#include "tests/cpp/support/harness.hpp"

namespace ttnn_ccl::test {
namespace {

using enum DType;
using enum ReduceType;

constexpr DType kFloats[] = {Float32, Float16, BFloat16};
constexpr DType kDTypes[] = {Float32, Float16, BFloat16, Int32, Int64};
constexpr Bits kGuard = 0x5A5A;
constexpr int kElements = 7;  // Odd, so that 16-bit targets share words with both guards.

Bits number(DType dtype, double value) {
  if (is_floating(dtype)) return encode(dtype, value);
  // An int64 gets bits in both halves.
  const auto integer = static_cast<std::int64_t>(value);
  return dtype == Int32 ? static_cast<std::uint32_t>(integer) : Bits(integer) * 0x100000001;
}

struct Outcome {
  Shard targets;
  Shard olds;
};

class Atomics : public testing::TestWithParam<std::string> {
 protected:
  static bool on_gpu() { return GetParam() == "cuda"; }
  static int threads() { return on_gpu() ? 128 * kElements : 4; }

  void SetUp() override {
    if (const std::string reason = on_gpu() ? cuda::why_unusable() : ""; !reason.empty()) {
      GTEST_SKIP() << reason;
    }
    mesh_ = MeshDevice::open({1}, on_gpu() ? MeshOptions{.gpus = {0}} : MeshOptions{});
  }

  Tensor tensor_of(DType dtype, const Shard& elements) const {
    const Tensor tensor = Tensor::empty(mesh_, dtype, Shape{std::ssize(elements)});
    upload(tensor, {elements});
    return tensor;
  }

  static void run(const auto& job, int count) {
#ifdef TTNN_CCL_HAS_CUDA
    if (on_gpu()) return run_on_gpu(job, count);
#endif
    std::atomic<int> started = 0;
    std::vector<std::jthread> team;
    team.reserve(count);
    for (int thread = 0; thread < count; ++thread) {
      team.emplace_back([&, thread] {
        // Or the first would be done before the last began.
        const std::int64_t deadline = nanoseconds_after_pause() + 1'000'000'000;
        for (++started; started < count && nanoseconds_after_pause() < deadline;) continue;
        run_thread(job, thread, count);
      });
    }
  }

  /// Runs a CombineJob on `targets`, between two guards.
  Outcome combine(DType dtype, ReduceType op, bool is_relaxed, Shard targets, const Shard& values,
                  int rounds = 1) const {
    const auto elements = static_cast<int>(targets.size());
    // One guard before the targets leaves the first in a word's upper half, and two leave the last
    // in a lower half.
    const std::int64_t before = is_relaxed ? 1 : 2;
    targets.insert(targets.begin(), before, kGuard);
    targets.push_back(kGuard);
    const Tensor guarded = tensor_of(dtype, targets);
    const Tensor given = tensor_of(dtype, values);
    const Tensor olds = tensor_of(dtype, values);
    run(CombineJob{dtype, op, is_relaxed, elements, static_cast<int>(values.size()), rounds,
                   guarded.data(0) + before * element_size(dtype), given.data(0), olds.data(0)},
        threads());
    const Shard after = download(guarded)[0];
    EXPECT_EQ(Shard(after.begin(), after.begin() + before), Shard(before, kGuard));
    EXPECT_EQ(after.back(), kGuard);
    return {Shard(after.begin() + before, after.end() - 1), download(olds)[0]};
  }

  /// Each step takes up what one other left. So for each target, the old values and the last are
  /// a permutation of the first and the steps' results, whatever the order and the rounding.
  void expect_chains(DType dtype, ReduceType op, const Shard& first, const Shard& values) const {
    for (const bool is_relaxed : {true, false}) {
      const Outcome outcome = combine(dtype, op, is_relaxed, first, values);
      std::vector<Bits> operands(2);
      for (std::size_t target = 0; target < first.size(); ++target) {
        Shard taken{outcome.targets[target]};
        Shard left{first[target]};
        for (std::size_t i = target; i < values.size(); i += first.size()) {
          operands = {outcome.olds[i], values[i]};
          taken.push_back(outcome.olds[i]);
          left.push_back(reduce(dtype, op, operands, Topology::Direct, 0));
        }
        std::sort(taken.data(), taken.data() + taken.size());
        std::sort(left.data(), left.data() + left.size());
        ASSERT_TRUE(taken == left)
            << op << " of " << dtype << ", target " << target << ", relaxed " << is_relaxed;
      }
    }
  }

  /// Every target starts as `first`, and takes `common` many times and `rare` once in their midst.
  void expect_result(DType dtype, ReduceType op, double first, double common, double rare,
                     double result) const {
    constexpr std::int64_t kHalf = std::int64_t{100} * kElements;
    Shard values(2 * kHalf, encode(dtype, common));
    std::fill_n(values.begin() + kHalf, kElements, encode(dtype, rare));
    for (const bool is_relaxed : {true, false}) {
      const Shard targets(kElements, encode(dtype, first));
      for (const Bits got : combine(dtype, op, is_relaxed, targets, values).targets) {
        ASSERT_TRUE(same(dtype, got, encode(dtype, result)))
            << op << " of " << dtype << ' ' << first << ", " << common << " and " << rare
            << " gave " << decode(dtype, got);
      }
    }
  }

 private:
  Mesh mesh_;
};

INSTANTIATE_TEST_SUITE_P(On, Atomics, testing::Values("host", "cuda"),
                         [](const auto& info) { return info.param; });

// Each thread adds one and takes it off again, so even bfloat16 counts exactly.
TEST_P(Atomics, NoAdditionIsLostAmongNeighbours) {
  const int half = on_gpu() ? threads() : threads() * kElements;
  for (const DType dtype : kDTypes) {
    Shard values(half, number(dtype, 1));
    values.insert(values.end(), half, number(dtype, -1));
    Shard targets;
    for (int i = 1; i <= kElements; ++i) targets.push_back(number(dtype, i));
    for (const bool is_relaxed : {true, false}) {
      EXPECT_EQ(combine(dtype, Sum, is_relaxed, targets, values, on_gpu() ? 20 : 5000).targets,
                targets)
          << dtype;
    }
  }
}

TEST_P(Atomics, OldValuesFormAPermutation) {
  std::mt19937 random(1);
  std::uniform_real_distribution noise(-20.0, 20.0);
  for (const DType dtype : kDTypes) {
    for (const ReduceType op : {Sum, Max, Min}) {
      // The drift keeps a maximum or a minimum changing.
      const double drift = op == Sum ? 0 : (op == Max ? 1 : -1);
      Shard values;
      for (int i = -3000; i < 3000; ++i) values.push_back(number(dtype, drift * i + noise(random)));
      for (const int elements : {1, kElements}) {
        expect_chains(dtype, op, Shard(elements, number(dtype, -4000 * drift)), values);
      }
    }
  }
}

TEST_P(Atomics, IntegerSumsWrap) {
  for (const DType dtype : {Int32, Int64}) {
    const Bits largest = ~Bits{0} >> (65 - 8 * element_size(dtype));
    EXPECT_EQ(combine(dtype, Sum, true, {largest}, Shard(1000, 1)).targets, Shard{largest + 1000});
  }
}

TEST_P(Atomics, NanWinsAndStays) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const DType dtype : kFloats) {
    for (const ReduceType op : {Sum, Max, Min}) {
      expect_result(dtype, op, 0, 1, kNan, kNan);
      expect_result(dtype, op, kNan, kInfinity, -kInfinity, kNan);
    }
    expect_result(dtype, Sum, kInfinity, 1, -kInfinity, kNan);
  }
}

TEST_P(Atomics, ZerosKeepTheirSigns) {
  for (const DType dtype : kFloats) {
    expect_result(dtype, Max, -0.0, -0.0, 0.0, 0.0);
    expect_result(dtype, Max, -1, -0.0, -1, -0.0);
    expect_result(dtype, Min, 0.0, 0.0, -0.0, -0.0);
    expect_result(dtype, Min, 1, 0.0, 1, 0.0);
    expect_result(dtype, Sum, -0.0, -0.0, -0.0, -0.0);
    expect_result(dtype, Sum, -0.0, -0.0, 0.0, 0.0);
  }
}

TEST_P(Atomics, SubnormalsAreKept) {
  for (const DType dtype : kFloats) {
    const double least = decode(dtype, 1);
    expect_result(dtype, Sum, least, least, 2 * least, 202 * least);
    expect_result(dtype, Sum, 3 * least, 0, 0, 3 * least);
    expect_result(dtype, Max, 0, least, 2 * least, 2 * least);
    expect_result(dtype, Min, 0, -least, -2 * least, -2 * least);
  }
  // Normal terms whose sum is subnormal.
  expect_result(Float32, Sum, 0x1.8p-126, 0, -0x1p-126, 0x1p-127);
}

// A GPU takes its own addition for large terms. Around that limit, one term meets each target.
TEST_P(Atomics, SmallTermsRoundAsPlainAdditionDoes) {
  Shard targets;
  Shard values;
  for (int exponent = -126; exponent < -90; ++exponent) {
    const double term = std::ldexp(1.0, exponent);
    for (const double target : {0x1.fp-127, -0x1.fp-127, -term * (1 - 0x1p-23)}) {
      targets.push_back(encode(Float32, target));
      values.push_back(encode(Float32, term));
    }
  }
  expect_chains(Float32, Sum, targets, values);
}

// The message's words are not atomic, so ThreadSanitizer reports an order that is too weak.
TEST_P(Atomics, ReleaseAndAcquirePassAMessage) {
  constexpr int kTurns = 300;
  constexpr int kWords = 100;
  for (const DType dtype : {Int16, Int32, Int64}) {
    const int size = element_size(dtype);
    const Tensor turn = tensor_of(dtype, {kGuard, 0, kGuard});
    const Tensor message = tensor_of(Int32, Shard(kWords));
    run(MessageJob{size, kTurns, kWords, turn.data(0) + size,
                   reinterpret_cast<std::int32_t*>(message.data(0))},
        2);
    EXPECT_EQ(download(turn)[0], (Shard{kGuard, kTurns, kGuard})) << dtype;
    EXPECT_EQ(download(message)[0], Shard(kWords, kTurns)) << dtype;
  }
}

}  // namespace
}  // namespace ttnn_ccl::test
