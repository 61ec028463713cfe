#include "runtime/cpu/memory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/cpp/support/harness.hpp"

namespace ttnn_ccl::test {
namespace {

constexpr std::int64_t kMiB = std::int64_t{1} << 20;

class CpuMemory : public testing::Test {
 protected:
  void SetUp() override { cpu::release_cached_memory(); }
  void TearDown() override { cpu::release_cached_memory(); }
};

TEST_F(CpuMemory, BlocksStartOnCacheLinesAndAreWholeAndApart) {
  for (const std::int64_t bytes : Shape{1, 1000, 65'535, 65'537, 3 * kMiB + 1}) {
    const auto first = cpu::allocate(bytes);
    const auto second = cpu::allocate(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first.get()) % 64, 0U);
    std::memset(first.get(), 1, bytes);
    std::memset(second.get(), 2, bytes);
    EXPECT_EQ(std::count(first.get(), first.get() + bytes, std::byte{1}), bytes);
  }
}

TEST_F(CpuMemory, AFreedBlockServesTheNextOfAboutItsSize) {
  const std::byte* freed = cpu::allocate(4 * kMiB).get();
  const auto smaller = cpu::allocate(kMiB);
  EXPECT_NE(smaller.get(), freed);
  const auto similar = cpu::allocate(4 * kMiB - 5000);
  EXPECT_EQ(similar.get(), freed);
  EXPECT_EQ(cpu::release_cached_memory(), 0);
}

// The blocks are never touched, so they cost only address space.
TEST_F(CpuMemory, TheCacheIsBounded) {
  constexpr std::int64_t kBlock = 128 * kMiB;
  const std::int64_t ram = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::int64_t bound = std::min(ram / 4, 8192 * kMiB);
  std::vector<std::shared_ptr<std::byte>> blocks(bound / kBlock + 4);
  for (auto& block : blocks) block = cpu::allocate(kBlock);
  blocks.clear();
  EXPECT_EQ(cpu::release_cached_memory(), bound / kBlock * kBlock);
  EXPECT_EQ(cpu::release_cached_memory(), 0);
}

TEST_F(CpuMemory, ThreadsNeverHoldTheSameBlock) {
  std::vector<std::jthread> threads;
  for (const std::byte mark : {std::byte{1}, std::byte{2}, std::byte{3}}) {
    threads.emplace_back([mark] {
      for (int i = 0; i < 100; ++i) {
        const std::int64_t bytes = kMiB / 16 << i % 2;
        const auto block = cpu::allocate(bytes);
        std::memset(block.get(), static_cast<int>(mark), bytes);
        if (i % 16 == 0) cpu::release_cached_memory();
        ASSERT_EQ(std::count(block.get(), block.get() + bytes, mark), bytes);
      }
    });
  }
}

TEST_F(CpuMemory, ShardsOfARoundSizeDoNotShareCacheSets) {
  const std::int64_t pitch = cpu::shard_pitch(kMiB);
  EXPECT_GT(pitch, kMiB);
  EXPECT_EQ(pitch % 64, 0);
  EXPECT_NE(pitch % 4096, 0);
}

// Scratch would come from this allocator, and be left in its cache.
TEST_F(CpuMemory, ScratchDoesNotGrowWithTheTensor) {
  for (const Execution execution : {Execution::Tiled, Execution::Concurrent}) {
    const Mesh mesh = MeshDevice::open({4}, {.execution = execution});
    const auto scratch_for = [&](std::int64_t bytes) {
      const Tensor tensor = Tensor::empty(mesh, DType::UInt8, Shape{bytes});
      cpu::release_cached_memory();
      all_reduce(tensor, ReduceType::Sum, {.topology = Topology::Ring, .output = tensor});
      return cpu::release_cached_memory();
    };
    EXPECT_EQ(scratch_for(8 * kMiB), scratch_for(2 * kMiB));
  }
}

TEST_F(CpuMemory, ADeallocatedTensorIsFreedOnceNoCallPinsIt) {
  const Tensor tensor = Tensor::empty(MeshDevice::open({2}), DType::UInt8, Shape{kMiB});
  auto pinned = tensor.pin("test");
  tensor.deallocate();
  EXPECT_EQ(cpu::release_cached_memory(), 0);
  pinned.reset();
  EXPECT_GE(cpu::release_cached_memory(), 2 * kMiB);
}

}  // namespace
}  // namespace ttnn_ccl::test
