// The ops, bit for bit, on every backend and topology.
#include <gtest/gtest.h>

#include <future>

#include "tests/cpp/support/backends.hpp"

namespace ttnn_ccl::test {
namespace {

using enum DType;
using enum ReduceType;

std::vector<DType> dtypes_up_to(DType last) {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(last); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

using Collectives = BackendTest;
INSTANTIATE_TEST_SUITE_P(On, Collectives, testing::ValuesIn(all_backends()),
                         testing::PrintToStringParamName());

TEST_P(Collectives, GatherEveryType) {
  const Mesh mesh = open({3});
  for (const DType dtype : dtypes_up_to(Bytes16)) {
    const Tensor input = random_tensor(mesh, dtype, Shape{3, 67});
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(gathers(input, 1, {.topology = topology}));
    }
  }
}

TEST_P(Collectives, ReduceEveryTypeWithEveryOperator) {
  const Mesh mesh = open({5});
  for (const DType dtype : dtypes_up_to(Bool)) {
    const Tensor input = random_tensor(mesh, dtype, Shape{2, 333});
    for (const ReduceType op : {Sum, Mean, Max, Min, Prod}) {
      if (op == Mean && !is_floating(dtype)) continue;
      for (const Topology topology : kTopologies) {
        EXPECT_TRUE(reduce_scatters(input, 1, op, {.topology = topology})) << op;
        EXPECT_TRUE(all_reduces(input, op, {.topology = topology})) << op;
      }
    }
  }
}

TEST_P(Collectives, TakeAnyGroupSize) {
  for (const int size : {1, 2, 3, 4, 6, 7, 8, 9, 16, 17, 24, 33, 57}) {
    const Mesh mesh = open({size});
    for (const DType dtype : {Float32, BFloat16}) {
      const Tensor input = random_tensor(mesh, dtype, Shape{2, 75});
      for (const Topology topology : kTopologies) {
        EXPECT_TRUE(all_ops_work(input, 1, {.topology = topology}));
      }
    }
  }
}

TEST_P(Collectives, TakeAnyDimOfAnyShape) {
  const Mesh mesh = open({4});
  for (const Shape& shape : {Shape{1}, Shape{2, 3, 5, 7}, Shape{8, 4, 32}, Shape{3, 0, 5}}) {
    const Tensor input = random_tensor(mesh, Float16, shape);
    const auto rank = static_cast<int>(shape.size());
    for (int dim = -rank; dim < rank; ++dim) {
      for (const Topology topology : kTopologies) {
        EXPECT_TRUE(all_ops_work(input, dim, {.topology = topology})) << "dim " << dim;
      }
    }
  }
  EXPECT_TRUE(all_reduces(random_tensor(mesh, Float32, Shape{})));
}

TEST_P(Collectives, RunOnceInEachGroupOfAClusterAxis) {
  // Devices that wait for each other must all be resident, and a GPU may not hold 256.
  const bool must_fit =
      GetParam().on_gpu() && GetParam().options.execution == Execution::Concurrent;
  const MeshShape largest = must_fit ? MeshShape{8, 5} : MeshShape{16, 16};
  for (const MeshShape& shape : {MeshShape{2, 4}, MeshShape{3, 1}, largest}) {
    const Tensor input = random_tensor(open(shape), Float32, Shape{2, 19});
    for (const int axis : {0, 1}) {
      for (const Topology topology : kTopologies) {
        EXPECT_TRUE(all_ops_work(input, 1, {.cluster_axis = axis, .topology = topology}));
      }
    }
  }
}

TEST_P(Collectives, GatherUnequalAndEmptyShards) {
  for (const std::int64_t rows : {3, 301}) {  // With many, tiles begin and end within a row.
    const ShardShapes shapes(
        {{rows, 5, 2}, {rows, 0, 2}, {rows, 64, 2}, {rows, 1, 2}, {rows, 0, 2}});
    const Tensor input = random_tensor(open({5}), BFloat16, shapes);
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(gathers(input, 1, {.topology = topology}));
    }
  }
}

TEST_P(Collectives, LetGroupsDifferInShape) {
  const ShardShapes shapes({{4, 9}, {4, 9}, {0, 3}, {0, 3}, {1, 200}, {1, 200}});
  const Tensor input = random_tensor(open({3, 2}), Float32, shapes);
  for (const Topology topology : kTopologies) {
    EXPECT_TRUE(all_ops_work(input, 1, {.cluster_axis = 1, .topology = topology}));
  }
}

TEST_P(Collectives, GiveTheSameBitsWithAnyStrategyOrNumberOfLinks) {
  const Tensor input = random_tensor(open({6}), Float32, Shape{3, 1000});
  for (const int links : {2, 3, 32}) {
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(all_ops_work(input, 1, {.topology = topology, .num_links = links}));
    }
    EXPECT_TRUE(all_reduces(input, Sum, {.num_links = links}, AllReduceStrategy::OneShot));
    EXPECT_TRUE(all_reduces(input, Sum, {.num_links = links}, AllReduceStrategy::TwoShot));
  }
}

// Large enough for several threads, tiles and rounds, with rows that end inside cache lines.
TEST_P(Collectives, CutLongCallsIntoPieces) {
  const Tensor input = random_tensor(open({3}), Float32, Shape{101, 1031});
  for (const Topology topology : kTopologies) {
    EXPECT_TRUE(all_ops_work(input, 1, {.topology = topology}));
  }
}

// The CPU writes this much past its cache, in those rows that start on a cache line.
TEST_P(Collectives, StreamLargeOutputs) {
  const Tensor input = random_tensor(open({2}), Int64, Shape{3, 300'004});
  EXPECT_TRUE(gathers(input, 1));
  EXPECT_TRUE(all_reduces(input));
}

TEST_P(Collectives, WriteIntoAGivenOutput) {
  const Mesh mesh = open({4});
  const Tensor input = random_tensor(mesh, BFloat16, Shape{4, 50});
  const auto into = [&](const Shape& shape) {
    return CallOptions{.output = Tensor::empty(mesh, BFloat16, shape)};
  };
  const std::vector<Shard> before = download(input);
  EXPECT_TRUE(gathers(input, 0, into({16, 50})));
  EXPECT_TRUE(reduce_scatters(input, 0, Sum, into({1, 50})));
  EXPECT_TRUE(all_reduces(input, Sum, into({4, 50})));
  EXPECT_EQ(download(input), before);
}

TEST_P(Collectives, AllReduceInPlace) {
  const Mesh mesh = open({5});
  for (const Topology topology : kTopologies) {
    const Tensor tensor = random_tensor(mesh, BFloat16, Shape{1001});
    EXPECT_TRUE(all_reduces(tensor, Sum, {.topology = topology, .output = tensor},
                            AllReduceStrategy::TwoShot));
  }
  const Tensor tensor = random_tensor(mesh, BFloat16, Shape{1001});
  EXPECT_TRUE(all_reduces(tensor, Sum, {.output = tensor}, AllReduceStrategy::OneShot));
}

TEST_P(Collectives, GiveEachDeviceMemoryOfItsOwn) {
  const Tensor output = all_reduce(random_tensor(open({2}), Int32, Shape{4}));
  const Shard second = download(output)[1];
  upload(output, {{1, 2, 3, 4}});
  EXPECT_EQ(download(output), (std::vector<Shard>{{1, 2, 3, 4}, second}));
}

TEST_P(Collectives, ShareAMeshBetweenThreads) {
  const Mesh mesh = open({4});
  std::vector<std::future<void>> threads;
  for (const Topology topology : kTopologies) {
    threads.push_back(std::async(std::launch::async, [&, topology] {
      for (std::int64_t length = 1; length < 500; length += 50) {
        const Tensor input = random_tensor(mesh, Float32, Shape{length});
        EXPECT_TRUE(all_ops_work(input, 0, {.topology = topology}));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
}

TEST(Tiled, ReducesOverTheLargestGroup) {
  const Tensor input = random_tensor(MeshDevice::open({16, 16}), Float32, Shape{300});
  EXPECT_TRUE(reduce_scatters(input, 0));
  EXPECT_TRUE(all_reduces(input, Sum, {.topology = Topology::Ring}));
}

TEST(LineAllGather, TakesTheLineWhateverTheOptionsSay) {
  const Mesh mesh = MeshDevice::open({4});
  const Tensor input = random_tensor(mesh, Int16, Shape{2, 3});
  EXPECT_EQ(download(line_all_gather(input, 1, {.topology = Topology::Ring})),
            download(all_gather(input, 1, {.topology = Topology::Linear})));
  EXPECT_EQ(mesh->program_cache().size(), 1U);
}

TEST(Replication, FollowsTheAxesOfEachCollective) {
  const Tensor input = random_tensor(MeshDevice::open({2, 2}), Float32, Shape{4});
  EXPECT_EQ(input.replicated(), 0b00U);
  const Tensor gathered = all_gather(input, 0, {.cluster_axis = 1});
  EXPECT_EQ(gathered.replicated(), 0b10U);
  const Tensor summed = all_reduce(gathered, Sum, {.cluster_axis = 0});
  EXPECT_EQ(summed.replicated(), 0b11U);
  EXPECT_EQ(reduce_scatter(summed, 0, Sum, {.cluster_axis = 1}).replicated(), 0b01U);
}

}  // namespace
}  // namespace ttnn_ccl::test
