#include "program/cache.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "algorithms/algorithms.hpp"
#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

constexpr ProgramKey kKey{Collective::AllReduce, Algorithm::Ring, 8};

TEST(ProgramCache, BuildsEachKeyOnce) {
  ProgramCache cache(build_program);
  const auto program = cache.get(kKey);
  EXPECT_EQ(program->key(), kKey);
  EXPECT_EQ(cache.get(kKey), program);
  EXPECT_NE(cache.get({kKey.collective, kKey.algorithm, kKey.size, 2}), program);
  EXPECT_EQ(cache.size(), 2U);
}

TEST(ProgramCache, ThreadsGetTheSameProgram) {
  ProgramCache cache(build_program);
  std::vector<std::shared_ptr<const VerifiedProgram>> programs(8);
  std::vector<std::jthread> threads(programs.size());
  for (std::size_t i = 0; i < programs.size(); ++i) {
    threads[i] = std::jthread([&, i] { programs[i] = cache.get(kKey); });
  }
  threads.clear();
  for (const auto& program : programs) EXPECT_EQ(program, cache.get(kKey));
}

TEST(ProgramCache, ClearingSparesProgramsInUse) {
  ProgramCache cache(build_program);
  const auto program = cache.get(kKey);
  cache.clear();
  EXPECT_EQ(cache.size(), 0U);
  EXPECT_EQ(program->key(), kKey);
}

TEST(ProgramCache, KeepsNothingNewWhileDisabled) {
  ProgramCache cache(build_program);
  cache.set_enabled(false);
  EXPECT_EQ(cache.get(kKey)->key(), kKey);
  EXPECT_EQ(cache.size(), 0U);
  cache.set_enabled(true);
  cache.get(kKey);
  EXPECT_EQ(cache.size(), 1U);
}

TEST(ProgramCache, NeverHandsOutAnUnverifiedProgram) {
  ProgramCache cache([](const ProgramKey& key) {
    Program program = build_program(key);
    program.steps[3].pop_back();
    return program;
  });
  EXPECT_TRUE(throws<ProgramError>([&] { cache.get(kKey); }, "ring all_reduce on 8 ranks"));
  EXPECT_EQ(cache.size(), 0U);
}

TEST(ProgramCache, OneProgramServesEveryShapeDimAndType) {
  const auto mesh = MeshDevice::open({4});
  for (const std::int64_t length : {1, 7, 300}) {
    EXPECT_TRUE(gathers(random_tensor(mesh, DType::Float32, Shape{2, length}), 1));
    EXPECT_TRUE(gathers(random_tensor(mesh, DType::Int8, Shape{length}), 0));
  }
  EXPECT_EQ(mesh->program_cache().size(), 1U);
}

}  // namespace
}  // namespace ttnn_ccl::test
