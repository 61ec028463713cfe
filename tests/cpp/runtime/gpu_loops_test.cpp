// The concurrent kernels' loops for aligned tensors, which the other tests' odd shapes seldom
// reach, and the choice between a zero-copy program and a staged one.
#ifdef TTNN_CCL_HAS_CUDA

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <random>
#include <utility>

#include "tests/cpp/support/backends.hpp"
#include "tests/cpp/support/fused_harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using namespace std::chrono_literals;
using enum DType;

/// Allocates from the stream-ordered pool, which peer access does not open to other GPUs.
class PoolHost : public Host {
 public:
  Tensor allocate(Mesh mesh, DType dtype, ShardShapes shapes) override {
    const auto blocks = std::make_shared<std::vector<std::shared_ptr<void>>>();
    std::vector<std::byte*> shards;
    for (int device = 0; device < mesh->size(); ++device) {
      void* block = nullptr;
      EXPECT_EQ(cudaMallocAsync(&block, byte_size(shapes[device], dtype) + 1, nullptr),
                cudaSuccess);
      blocks->emplace_back(block, [](void* freed) { cudaFreeAsync(freed, nullptr); });
      shards.push_back(static_cast<std::byte*>(block));
    }
    return Tensor::borrow(std::move(mesh), dtype, std::move(shapes), std::move(shards), blocks);
  }
};

/// Keeps device 1's shards in the host's memory, so that every step of that device is slow.
class SlowDeviceHost : public Host {
 public:
  Tensor allocate(Mesh mesh, DType dtype, ShardShapes shapes) override {
    const auto blocks = std::make_shared<std::vector<std::shared_ptr<void>>>();
    std::vector<std::byte*> shards;
    for (int device = 0; device < mesh->size(); ++device) {
      const std::int64_t bytes = byte_size(shapes[device], dtype) + 1;
      blocks->push_back(device == 1 ? cuda::allocate_mapped(0, bytes) : cuda::allocate(0, bytes));
      shards.push_back(static_cast<std::byte*>(blocks->back().get()));
    }
    return Tensor::borrow(std::move(mesh), dtype, std::move(shapes), std::move(shards), blocks);
  }
};

class GpuLoops : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = cuda::why_unusable(); !reason.empty()) GTEST_SKIP() << reason;
  }

  /// With a launch for each device, as on several GPUs.
  static Mesh open(int devices, std::chrono::milliseconds timeout = 10s) {
    return MeshDevice::open(
        {devices},
        {.gpus = std::vector(devices, 0), .execution = Execution::Concurrent, .timeout = timeout});
  }

  /// Zero-copy, staged over direct links, a ring and a line.
  std::vector<CallOptions> every_program() {
    return {{}, {.host = &pool_}, {.topology = Topology::Ring}, {.topology = Topology::Linear}};
  }

  PoolHost pool_;
};

TEST_F(GpuLoops, MemoryThatPeersCannotReachGetsAProgramOfItsOwn) {
  const Mesh mesh = open(3);
  const Tensor input = random_tensor(mesh, Int32, Shape{5});
  EXPECT_TRUE(gathers(input, 0, {}));
  mesh->program_cache().get({.size = 3, .zero_copy = true});
  EXPECT_EQ(mesh->program_cache().size(), 1U);
  EXPECT_TRUE(gathers(input, 0, {.host = &pool_}));
  EXPECT_EQ(mesh->program_cache().size(), 2U);
}

TEST_F(GpuLoops, SumAnyNumberOfSourcesWithAndWithoutAMean) {
  for (int devices = 2; devices <= 9; ++devices) {
    const Mesh mesh = open(devices);
    for (const DType dtype : {BFloat16, Float16, Float32}) {
      for (const std::int64_t count : {4096, 5003}) {  // The second ends within a pack.
        const Tensor input = random_tensor(mesh, dtype, Shape{count});
        for (const ReduceType op : {ReduceType::Sum, ReduceType::Mean}) {
          for (const CallOptions& options : every_program()) {
            EXPECT_TRUE(all_reduces(input, op, options, AllReduceStrategy::TwoShot)) << op;
          }
          EXPECT_TRUE(all_reduces(input, op, {}, AllReduceStrategy::OneShot)) << op;
        }
      }
    }
  }
}

TEST_F(GpuLoops, KeepTheSignOfASumOfNegativeZeros) {
  for (const int devices : {3, 5}) {
    for (const DType dtype : {BFloat16, Float16, Float32}) {
      const Tensor input = Tensor::empty(open(devices), dtype, Shape{1024});
      upload(input, std::vector(devices, Shard(1024, encode(dtype, -0.0))));
      for (const CallOptions& options : every_program()) {
        EXPECT_TRUE(all_reduces(input, ReduceType::Sum, options, AllReduceStrategy::TwoShot));
        EXPECT_TRUE(all_reduces(input, ReduceType::Sum, options));
      }
    }
  }
}

TEST_F(GpuLoops, FollowRowsOfOnePackAndRowsLongerThanAPiece) {
  const Mesh mesh = open(3);
  for (const Shape& shape : {Shape{3001, 24}, Shape{37, 3L * 1000}, Shape{3, 3L * 70'008}}) {
    const Tensor input = random_tensor(mesh, BFloat16, shape);
    for (const CallOptions& options : every_program()) {
      EXPECT_TRUE(gathers(input, 1, options));
      EXPECT_TRUE(reduce_scatters(input, 1, ReduceType::Sum, options));
    }
  }
}

// Each lane has more than one of the longest pieces. Tiled execution is checked by the other tests.
TEST_F(GpuLoops, TakeManyPiecesInPlaceWithALateDevice) {
  const Mesh mesh = open(2);
  const Delay delay(1, 100us);
  const Tensor original =
      random_tensor(MeshDevice::open({2}, {.gpus = {0}}), Int64, Shape{1'200'001});
  const std::vector<Shard> expected = download(all_reduce(original));
  for (CallOptions options : every_program()) {
    options.output = (options.host != nullptr ? *options.host : test_host())
                         .allocate(mesh, Int64, original.shapes());
    upload(*options.output, download(original));
    EXPECT_TRUE(download(all_reduce(*options.output, ReduceType::Sum, options)) == expected);
  }
}

TEST_F(GpuLoops, FinishBatchesOfRowsAfterEitherProgram) {
  const Mesh mesh = open(3);
  for (const Shape& shape : {Shape{101, 208}, Shape{70, 4112}, Shape{2, 8208}}) {
    const Tensor input = normal_tensor(mesh, BFloat16, shape, 1);
    FusedOptions options{.residual = normal_tensor(mesh, BFloat16, shape, 2),
                         .norm_weight = normal_tensor(mesh, BFloat16, {shape.back()}, 3),
                         .scale = 0.7,
                         .strategy = AllReduceStrategy::TwoShot};
    for (Host* host : std::initializer_list<Host*>{nullptr, &pool_}) {
      options.host = host;
      for (const auto op :
           {AllReduceFusionOp::RmsNorm, AllReduceFusionOp::ResidualRmsNormOutQuantFp8,
            AllReduceFusionOp::ResidualRmsNormOutQuantNvfp4}) {
        EXPECT_TRUE(fuses(input, op, options));
      }
    }
  }
}

TEST_F(GpuLoops, FastDevicesDoNotRunOverASlowOne) {
  SlowDeviceHost slow;
  const Mesh in_one_launch =
      MeshDevice::open({3}, {.gpus = {0}, .execution = Execution::Concurrent});
  for (const Mesh& mesh : {in_one_launch, open(3)}) {
    const Tensor values = random_tensor(mesh, Float32, Shape{600'001});
    const Tensor input = slow.allocate(mesh, Float32, values.shapes());
    upload(input, download(values));
    for (const Topology topology : kTopologies) {
      EXPECT_TRUE(all_ops_work(input, 0, {.topology = topology, .host = &slow}));
    }
    EXPECT_TRUE(all_reduces(input, ReduceType::Sum, {.host = &slow}, AllReduceStrategy::OneShot));
  }
}

// The calls are queued without a gap, so a fast device is often a whole call ahead.
TEST_F(GpuLoops, CallsOfAnyKindFollowEachOtherWithRandomDevicesLate) {
  const Mesh mesh = open(4);
  const std::vector<Tensor> inputs{random_tensor(mesh, Int32, Shape{7}),
                                   random_tensor(mesh, Int32, Shape{4096}),
                                   random_tensor(mesh, Int32, Shape{70'001})};
  std::vector<std::vector<Shard>> sums;
  for (const Tensor& input : inputs) {
    ASSERT_TRUE(all_reduces(input));
    sums.push_back(download(all_reduce(input)));
  }
  std::mt19937 random(1);
  std::vector<std::pair<std::size_t, CallOptions>> calls;
  for (int call = 0; call < 300; ++call) {
    auto& [pick, options] =
        calls.emplace_back(random() % inputs.size(), every_program()[random() % 4]);
    options.output = (options.host != nullptr ? *options.host : test_host())
                         .allocate(mesh, Int32, inputs[pick].shapes());
  }
  for (const auto& [pick, options] : calls) {
    const Delay delay(static_cast<int>(random() % 4), random() % 3 * 20us);
    all_reduce(inputs[pick], ReduceType::Sum, options);
  }
  for (const auto& [pick, options] : calls)
    ASSERT_TRUE(download(options.output.value()) == sums[pick]);
}

TEST_F(GpuLoops, ASpinThatRunsOutNamesTheLateDevice) {
  const Mesh mesh = open(4, 200ms);
  const Tensor input = random_tensor(mesh, Int32, Shape{4096});
  for (const auto& [topology, strategy] : {std::pair(Topology::Direct, AllReduceStrategy::OneShot),
                                           {Topology::Direct, AllReduceStrategy::TwoShot},
                                           {Topology::Linear, AllReduceStrategy::Auto}}) {
    const CallOptions options{.topology = topology};
    ASSERT_TRUE(all_reduces(input, ReduceType::Sum, options, strategy));
    const Delay delay(2, 1s, Delay::Times::Once);
    const Tensor result = all_reduce(input, ReduceType::Sum, options, strategy);
    EXPECT_TRUE(throws<CommunicationError>([&] { download(result); },
                                           "device 2 did not answer within 200 ms"));
  }
  EXPECT_TRUE(all_reduces(input));
}

// On several GPUs, the others' memory could have been handed on by the time that it comes.
TEST_F(GpuLoops, ADeviceThatComesAfterTheTimeoutWritesNothing) {
  const Mesh mesh = open(3, 100ms);
  const Tensor input = random_tensor(mesh, Int32, Shape{64});
  const Tensor output = random_tensor(mesh, Int32, Shape{3L * 64});
  const std::vector<Shard> before = download(output);
  const CallOptions options{.output = output};
  const Delay delay(1, 500ms, Delay::Times::Once);
  all_gather(input, 0, options);
  EXPECT_TRUE(throws<CommunicationError>([&] { mesh->synchronize(); }, "device 1 did not answer"));
  EXPECT_EQ(download(output), before);

  EXPECT_TRUE(gathers(input, 0, options));
}

}  // namespace
}  // namespace ttnn_ccl::test

#endif
