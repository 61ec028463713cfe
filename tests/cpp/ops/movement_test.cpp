// all_to_all, the broadcasts, point_to_point and mesh_partition: their programs, and the ops.
#include <gtest/gtest.h>

#include "program/traffic.hpp"
#include "program/verifier.hpp"
#include "tests/cpp/support/backends.hpp"
#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

constexpr Algorithm kAlgorithms[] = {Algorithm::Ring, Algorithm::Line, Algorithm::Direct};

int chunks_sent(const ProgramKey& key) {
  std::size_t total = 0;
  for (const LinkTraffic& link : link_traffic(build_program(key)))
    total += link.staged_chunks.size();
  return static_cast<int>(total);
}

TEST(Routed, EveryProgramVerifies) {
  for (const Algorithm algorithm : kAlgorithms) {
    for (int size = 1; size <= 9; ++size) {
      EXPECT_NO_THROW(VerifiedProgram{build_program({Collective::AllToAll, algorithm, size})});
      for (int pair = 0; pair < size * size; ++pair) {
        for (const Collective collective : {Collective::Broadcast, Collective::PointToPoint}) {
          const ProgramKey key{collective, algorithm, size, 1, pair / size, pair % size};
          EXPECT_NO_THROW(VerifiedProgram{build_program(key)}) << key << ", pair " << pair;
        }
      }
    }
  }
}

TEST(Routed, ChunksTakeTheShortestWay) {
  EXPECT_EQ(chunks_sent({Collective::PointToPoint, Algorithm::Ring, 8, 1, 1, 7}), 2);
  EXPECT_EQ(chunks_sent({Collective::PointToPoint, Algorithm::Line, 8, 1, 1, 7}), 6);
  EXPECT_EQ(chunks_sent({Collective::AllToAll, Algorithm::Ring, 5}), 5 * (1 + 1 + 2 + 2));
  for (const Algorithm algorithm : kAlgorithms) {
    EXPECT_EQ(chunks_sent({Collective::Broadcast, algorithm, 8, 1, 3}), 7);
  }
}

TEST(Routed, TheVerifierRefusesASenderThatNeverHearsBack) {
  Program program = build_program({Collective::Broadcast, Algorithm::Direct, 2});
  std::erase_if(program.steps[0], [](const Step& step) { return step.kind == StepKind::Wait; });
  std::erase_if(program.steps[1], [](const Step& step) { return step.kind == StepKind::Signal; });
  EXPECT_THROW(VerifiedProgram{program}, ProgramError);
}

class Movement : public BackendTest {};

TEST_P(Movement, ShardsArriveWhereTheyAreSent) {
  const Tensor input = random_tensor(open({2, 3}), DType::Int16, Shape{3});
  const std::vector<Shard> in = download(input);
  for (const Topology topology : kTopologies) {
    const CallOptions rows{.cluster_axis = 1, .topology = topology};
    EXPECT_EQ(download(broadcast(input, 4, rows)),
              (std::vector{in[0], in[1], in[2], in[4], in[4], in[4]}));
    EXPECT_EQ(download(point_to_point(input, 0, 5, rows)),
              (std::vector{in[0], in[1], in[2], in[3], in[4], in[0]}));
    EXPECT_EQ(download(all_broadcast(input, rows).at(2)),
              (std::vector{in[2], in[2], in[2], in[5], in[5], in[5]}));
    EXPECT_EQ(download(all_to_all(input, 0, 0, rows))[4], (Shard{in[3][1], in[4][1], in[5][1]}));
    EXPECT_EQ(download(mesh_partition(input, 0, rows))[5], Shard{in[5][2]});
  }
}

TEST_P(Movement, AllToAllTransposesWithMoreChunksThanAKernelsArgumentHolds) {
  constexpr int kRanks = 13;
  const Tensor input = random_tensor(open({2, kRanks}), DType::Int32, Shape{kRanks});
  const std::vector<Shard> in = download(input);
  std::vector<Shard> expected(in.size());
  for (int device = 0; device < 2 * kRanks; ++device) {
    const int first = device - device % kRanks;
    for (int from = 0; from < kRanks; ++from)
      expected[device].push_back(in[first + from][device - first]);
  }
  for (const Topology topology : kTopologies) {
    EXPECT_EQ(download(all_to_all(input, 0, 0, {.cluster_axis = 1, .topology = topology})),
              expected);
  }
}

TEST_P(Movement, ALateDeviceIsNamedAndTheMeshSurvives) {
  MeshOptions options = GetParam().options;
  if (options.execution != Execution::Concurrent) GTEST_SKIP() << "tiled execution never waits";
  if (GetParam().on_gpu() && !GetParam().lists_gpus) GTEST_SKIP() << "all devices start together";
  if (GetParam().lists_gpus) options.gpus.assign(4, 0);
  options.timeout = std::chrono::milliseconds(200);
  const Mesh mesh = MeshDevice::open({4}, options);
  const Tensor input = random_tensor(mesh, DType::Int8, Shape{5});
  const Delay delay(2, std::chrono::milliseconds(500), Delay::Times::Once);
  EXPECT_TRUE(throws<CommunicationError>([&] { download(broadcast(input, 0)); },
                                         "device 2 did not answer"));
  EXPECT_EQ(download(broadcast(input, 0)), std::vector(4, download(input)[0]));
}

INSTANTIATE_TEST_SUITE_P(On, Movement, testing::ValuesIn(all_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ttnn_ccl::test
