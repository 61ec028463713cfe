// Bad input throws before anything is written, with the op, the value and the rule.
#include <gtest/gtest.h>

#include <array>

#include "runtime/cuda/cuda.hpp"
#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using enum DType;
using enum ReduceType;

class BadCall : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(download(input), values);
    EXPECT_TRUE(all_ops_work(input, 1));
  }

  Tensor empty(DType dtype, const ShardShapes& shapes) const {
    return Tensor::empty(mesh, dtype, shapes);
  }
  testing::AssertionResult refuses_output(const Tensor& output, std::string_view reason) const {
    return throws([&] { all_reduce(input, Sum, {.output = output}); }, reason);
  }

  const Mesh mesh = MeshDevice::open({1, 2});
  const Tensor input = random_tensor(mesh, Float32, Shape{4, 6});
  const std::vector<Shard> values = download(input);
};

TEST_F(BadCall, Dim) {
  EXPECT_TRUE(throws([&] { all_gather(input, 2); },
                     "all_gather: dim 2 is out of range for shape [4, 6]; use -2 to 1"));
  EXPECT_TRUE(throws([&] { line_all_gather(input, 2); }, "line_all_gather: dim 2"));
  EXPECT_TRUE(throws([&] { reduce_scatter(input, -3); }, "reduce_scatter: dim -3"));
  EXPECT_TRUE(throws([&] { all_gather(empty(Float32, Shape{}), 0); }, "a scalar has no dims"));
}

TEST_F(BadCall, ClusterAxis) {
  for (const int axis : {-1, 2}) {
    EXPECT_TRUE(throws([&] { all_reduce(input, Sum, {.cluster_axis = axis}); },
                       concat("all_reduce: cluster_axis ", axis, " is out of range for a 1x2")));
  }
}

TEST_F(BadCall, NumLinks) {
  for (const int links : {-1, 0, 33}) {
    EXPECT_TRUE(throws([&] { all_gather(input, 0, {.num_links = links}); },
                       concat("num_links ", links, " is out of range; use 1 to 32")));
  }
}

TEST_F(BadCall, ShapesThatDisagree) {
  const Tensor ragged = empty(Float32, ShardShapes({{4, 6}, {4, 5}}));
  EXPECT_TRUE(throws([&] { all_reduce(ragged); }, "device 1 has shape [4, 5] but device 0 has"));
  EXPECT_TRUE(throws([&] { reduce_scatter(ragged, 1); }, "shapes must be equal"));
  EXPECT_TRUE(throws([&] { all_gather(ragged, 0); }, "may differ only on dim 0"));
  const Tensor mixed = empty(Float32, ShardShapes({{4, 6}, {4}}));
  EXPECT_TRUE(throws([&] { all_gather(mixed, 1); }, "the same number of dims"));
}

TEST_F(BadCall, AnOperatorThatTheTypeLacks) {
  EXPECT_TRUE(throws([&] { all_reduce(empty(Int32, Shape{4}), Mean); }, "Mean is not defined"));
  EXPECT_TRUE(throws([&] { all_reduce(empty(Bytes8, Shape{4})); }, "moved but not reduced"));
}

TEST_F(BadCall, AWrongOutputIsLeftAlone) {
  const auto check = [&](const Tensor& output, std::string_view reason) {
    const std::vector<Shard> before = download(output);
    EXPECT_TRUE(refuses_output(output, reason));
    EXPECT_EQ(download(output), before);
  };
  check(random_tensor(mesh, Int32, Shape{4, 6}), "has dtype int32; it must have float32");
  check(random_tensor(mesh, Float32, ShardShapes({{4, 6}, {6, 4}})), "[6, 4] on device 1");
  check(random_tensor(MeshDevice::open({1, 2}), Float32, Shape{4, 6}), "on another mesh");
}

TEST_F(BadCall, AnOutputThatOverlaps) {
  const Tensor spare = empty(Float32, Shape{4, 6});
  const auto view = [&](std::byte* first, std::byte* second) {
    return Tensor::borrow(mesh, Float32, Shape{4, 6}, {first, second});
  };
  EXPECT_TRUE(refuses_output(view(spare.data(0), spare.data(0)), "overlaps its shard"));
  EXPECT_TRUE(refuses_output(view(input.data(1), input.data(0)), "overlaps the input's shard"));
  EXPECT_TRUE(refuses_output(view(input.data(0) + 4, spare.data(1)), "overlaps the input's shard"));
}

TEST_F(BadCall, AFreedTensor) {
  const Tensor freed = empty(Float32, Shape{4, 6});
  freed.deallocate();
  EXPECT_FALSE(freed.is_allocated());
  EXPECT_TRUE(throws([&] { all_gather(freed, 0); }, "was deallocated"));
  EXPECT_TRUE(throws([&] { download(freed); }, "was deallocated"));
  EXPECT_TRUE(refuses_output(freed, "was deallocated"));
}

TEST_F(BadCall, AnAllocationThatCannotSucceed) {
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { empty(Float32, Shape{1 << 24, 1 << 24}); },
                                       "out of memory: cannot allocate"));
}

TEST_F(BadCall, AMalformedTensor) {
  EXPECT_TRUE(throws([&] { empty(Float32, Shape{2, -1}); }, "has a negative size"));
  EXPECT_TRUE(
      throws([&] { empty(Float32, ShardShapes(std::vector{Shape{1}, Shape{2}, Shape{3}})); },
             "3 shapes for a 1x2"));
  const auto borrow = [&](const std::vector<std::byte*>& shards) {
    return Tensor::borrow(mesh, Float32, Shape{1}, shards);
  };
  EXPECT_TRUE(throws([&] { borrow({input.data(0)}); }, "1 shards for a 1x2"));
  EXPECT_TRUE(throws([&] { borrow({input.data(0), input.data(1) + 1}); }, "is not aligned"));
}

TEST_F(BadCall, ACopyOfTheWrongSizeOrDevice) {
  std::array<std::byte, 8> bytes{};
  EXPECT_TRUE(throws([&] { input.write(0, bytes); }, "write: 8 bytes for a shard of 96"));
  EXPECT_TRUE(throws([&] { input.read(2, bytes); }, "read: device 2 is out of range"));
}

TEST(BadMesh, Closed) {
  const Mesh mesh = MeshDevice::open({2, 2});
  const Tensor tensor = random_tensor(mesh, Float32, Shape{4});
  mesh->close();
  mesh->close();
  EXPECT_FALSE(tensor.is_allocated());
  EXPECT_TRUE(throws([&] { all_reduce(tensor); }, "all_reduce: the 2x2 mesh is closed"));
  EXPECT_TRUE(throws([&] { download(tensor); }, "mesh is closed"));
  EXPECT_TRUE(throws([&] { Tensor::empty(mesh, Float32, Shape{4}); }, "mesh is closed"));
}

TEST(BadMesh, Options) {
  EXPECT_TRUE(throws([] { MeshDevice::open({2}, {.timeout = {}}); }, "must be positive"));
  EXPECT_TRUE(throws([] { MeshDevice::open({3}, {.gpus = {0, 0}}); }, "2 GPUs for a"));
  EXPECT_TRUE(throws([] { MeshDevice::open({2}, {.gpus = {0, 1}, .execution = Execution::Tiled}); },
                     "tiled execution needs all devices on one GPU"));
  const std::string unusable = cuda::why_unusable();
  EXPECT_TRUE(throws([] { MeshDevice::open({2}, {.gpus = {99}}); },
                     unusable.empty() ? "cuda:99 does not exist" : unusable));
}

}  // namespace
}  // namespace ttnn_ccl::test
