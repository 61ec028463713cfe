// What only devices that run on their own can get wrong.
#include <gtest/gtest.h>

#include <chrono>
#include <utility>

#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using namespace std::chrono_literals;

Mesh open_concurrent(MeshShape shape, std::chrono::milliseconds timeout = 60s) {
  return MeshDevice::open(std::move(shape),
                          {.execution = Execution::Concurrent, .timeout = timeout});
}

void hold_back(const Mesh& mesh, Delay delay) { mesh->executor("test")->set_delay(delay); }

// The tensor takes several rounds, so the fast devices get the chance to reuse a slot too early.
TEST(Concurrent, FastDevicesDoNotRunOverASlowOne) {
  const Mesh mesh = open_concurrent({4});
  const Tensor input = random_tensor(mesh, DType::Float64, Shape{100'000});
  for (const int slow : {0, 2}) {
    hold_back(mesh, {slow, 500us});
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(all_ops_work(input, 0, {.topology = topology})) << "slow device " << slow;
    }
    EXPECT_TRUE(all_reduces(input, ReduceType::Sum, {}, AllReduceStrategy::OneShot));
  }
}

TEST(Concurrent, ASlowDeviceKeepsItsInputInPlace) {
  const Mesh mesh = open_concurrent({3});
  hold_back(mesh, {1, 500us});
  for (const Topology topology : kTopologies) {
    const Tensor tensor = random_tensor(mesh, DType::Float64, Shape{100'000});
    EXPECT_TRUE(all_reduces(tensor, ReduceType::Sum,
                            {.topology = topology, .num_links = 2, .output = tensor}));
  }
}

TEST(Concurrent, ThirtyTwoDevicesShareAFewCores) {
  const Mesh mesh = open_concurrent({8, 4});
  const Tensor input = random_tensor(mesh, DType::BFloat16, Shape{2, 1500});
  hold_back(mesh, {13, 100us});
  for (const Topology topology : kTopologies) {
    EXPECT_TRUE(all_ops_work(input, 1, {.topology = topology, .num_links = 2}));
    EXPECT_TRUE(all_ops_work(input, 1, {.cluster_axis = 0, .topology = topology}));
  }
}

// Device 3 waits for device 4, which is only waiting for device 5.
TEST(Concurrent, ATimeoutNamesTheLateDeviceAndLeavesTheMeshUsable) {
  const Mesh mesh = open_concurrent({2, 3}, 250ms);
  const Tensor input = random_tensor(mesh, DType::Float32, Shape{64});
  const CallOptions options{.cluster_axis = 1, .topology = Topology::Linear};
  hold_back(mesh, {5, 1s});
  EXPECT_TRUE(throws<CommunicationError>([&] { all_gather(input, 0, options); },
                                         "all_gather: device 5 did not answer within 250 ms"));
  hold_back(mesh, {});
  EXPECT_TRUE(gathers(input, 0, options));
}

}  // namespace
}  // namespace ttnn_ccl::test
