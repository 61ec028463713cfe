// What only devices that run on their own can get wrong.
#include <gtest/gtest.h>

#include <chrono>
#include <utility>

#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/intercept.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using namespace std::chrono_literals;

Mesh open_concurrent(MeshShape shape, std::chrono::milliseconds timeout = 60s) {
  return MeshDevice::open(std::move(shape),
                          {.execution = Execution::Concurrent, .timeout = timeout});
}

// The tensor takes several rounds, so the fast devices get the chance to reuse a slot too early.
TEST(Concurrent, FastDevicesDoNotRunOverASlowOne) {
  const Mesh mesh = open_concurrent({4});
  const Tensor input = random_tensor(mesh, DType::Float64, Shape{100'000});
  for (const int slow : {0, 2}) {
    const Delay delay(slow, 500us);
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(all_ops_work(input, 0, {.topology = topology})) << "slow device " << slow;
    }
    EXPECT_TRUE(all_reduces(input, ReduceType::Sum, {}, AllReduceStrategy::OneShot));
  }
}

TEST(Concurrent, ASlowDeviceKeepsItsInputInPlace) {
  const Mesh mesh = open_concurrent({3});
  const Delay delay(1, 500us);
  for (const Topology topology : kTopologies) {
    const Tensor tensor = random_tensor(mesh, DType::Float64, Shape{100'000});
    EXPECT_TRUE(all_reduces(tensor, ReduceType::Sum,
                            {.topology = topology, .num_links = 2, .output = tensor}));
  }
}

TEST(Concurrent, ThirtyTwoDevicesShareAFewCores) {
  const Mesh mesh = open_concurrent({8, 4});
  const Tensor input = random_tensor(mesh, DType::BFloat16, Shape{2, 1500});
  const Delay delay(5, 100us);
  for (const Topology topology : kTopologies) {
    EXPECT_TRUE(all_ops_work(input, 1, {.topology = topology, .num_links = 2}));
    EXPECT_TRUE(all_ops_work(input, 1, {.cluster_axis = 0, .topology = topology}));
  }
}

// Device 0 waits for device 1, which is only waiting for device 2.
TEST(Concurrent, ATimeoutNamesTheLateDeviceAndLeavesTheMeshUsable) {
  const Mesh mesh = open_concurrent({1, 3}, 250ms);
  const Tensor input = random_tensor(mesh, DType::Float32, Shape{64});
  const CallOptions options{.cluster_axis = 1, .topology = Topology::Linear};
  const Delay delay(2, 1s, Delay::Times::Once);
  EXPECT_TRUE(throws<CommunicationError>([&] { all_gather(input, 0, options); },
                                         "all_gather: device 2 did not answer within 250 ms"));
  EXPECT_TRUE(gathers(input, 0, options));
}

}  // namespace
}  // namespace ttnn_ccl::test
