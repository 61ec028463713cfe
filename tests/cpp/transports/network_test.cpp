// The network transport against a mesh in one process. Its ranks are threads here.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <cstring>
#include <functional>
#include <numeric>
#include <thread>

#include "tests/cpp/support/fused_harness.hpp"
#include "tests/cpp/support/throws.hpp"
#include "transports/transports.hpp"

namespace ttnn_ccl::test {
namespace {

using enum DType;

struct Switchboard {
  explicit Switchboard(int size) : barrier(size), sent(size), sizes(size) {}

  std::barrier<> barrier;
  std::vector<std::vector<std::byte>> sent;  // By rank.
  std::vector<Words> sizes;
};

class ThreadNetwork {
 public:
  ThreadNetwork(Switchboard& board, int rank) : board_(board), rank_(rank) {}

  void operator()(std::optional<int> /*gpu*/, const Messages& sent,
                  const Messages& received) const {
    board_.sizes[rank_] = sent.bytes;
    board_.sent[rank_].resize(std::reduce(sent.bytes.begin(), sent.bytes.end()));
    EXPECT_LE(board_.sent[rank_].size(), 32U << 20);
    if (sent.buffer == nullptr) sent.visit(board_.sent[rank_].data());
    if (sent.buffer != nullptr)
      std::copy_n(sent.buffer, board_.sent[rank_].size(), board_.sent[rank_].begin());
    board_.barrier.arrive_and_wait();
    std::vector<std::byte> buffer;
    for (std::size_t peer = 0; peer < board_.sent.size(); ++peer) {
      const Words& sizes = board_.sizes[peer];
      EXPECT_EQ(sizes[rank_], received.bytes[peer]);
      const auto first =
          board_.sent[peer].begin() + std::reduce(sizes.begin(), sizes.begin() + rank_);
      buffer.insert(buffer.end(), first, first + sizes[rank_]);
    }
    board_.barrier.arrive_and_wait();
    if (received.buffer == nullptr) received.visit(buffer.data());
    if (received.buffer != nullptr) std::ranges::copy(buffer, received.buffer);
  }

 private:
  Switchboard& board_;
  int rank_;
};

void on_ranks(const MeshShape& shape, const std::function<void(const Mesh&, int rank)>& body) {
  Switchboard board(shape.size());
  std::vector<std::jthread> threads;
  threads.reserve(shape.size());
  for (int rank = 0; rank < shape.size(); ++rank) {
    threads.emplace_back([&, rank] {
      const auto transport =
          make_network_transport({rank, shape.size()}, ThreadNetwork(board, rank));
      body(MeshDevice::open(shape, {.processes = transport}), rank);
    });
  }
}

/// `whole` as the process of `rank` holds it.
Tensor own_part(const Tensor& whole, const Mesh& mesh, int rank) {
  std::vector<std::byte*> shards(mesh->size());
  shards[rank] = whole.data(rank);
  return Tensor::borrow(mesh, whole.dtype(), whole.shapes(), std::move(shards));
}

using Op = std::function<Tensor(const Tensor&)>;

void expect_same_bits(const Tensor& input, const std::vector<Op>& ops) {
  for (std::size_t index = 0; index < ops.size(); ++index) {
    const Tensor expected = ops[index](input);
    on_ranks(input.mesh()->shape(), [&](const Mesh& mesh, int rank) {
      const Tensor result = ops[index](own_part(input, mesh, rank));
      ASSERT_EQ(result.shape(rank), expected.shape(rank));
      const std::span bytes(result.data(rank), result.bytes(rank));
      EXPECT_TRUE(bytes.empty() ||
                  std::memcmp(bytes.data(), expected.data(rank), bytes.size()) == 0)
          << "op " << index << " on rank " << rank;
    });
  }
}

std::vector<Op> every_op(const CallOptions& options) {
  return {[=](const Tensor& x) { return all_gather(x, 1, options); },
          [=](const Tensor& x) { return all_gather(x, 0, options); },
          [=](const Tensor& x) { return all_to_all(x, 0, 0, options); },
          [=](const Tensor& x) { return reduce_scatter(x, 0, ReduceType::Max, options); },
          [=](const Tensor& x) { return reduce_scatter(x, 1, ReduceType::Sum, options); },
          [=](const Tensor& x) { return all_reduce(x, ReduceType::Mean, options); },
          [=](const Tensor& x) { return all_to_all(x, 1, 0, options); },
          [=](const Tensor& x) { return broadcast(x, 1, options); },
          [=](const Tensor& x) { return broadcast_rank(x, 1, options); },
          [=](const Tensor& x) { return point_to_point(x, 2, 1, options); },
          [=](const Tensor& x) { return mesh_partition(x, 1, options); }};
}

// The last shape is large enough for two rounds.
TEST(Network, GivesTheBitsOfAMeshInOneProcess) {
  const Mesh mesh = MeshDevice::open({2, 3});
  for (const Shape& shape : {Shape{0, 4}, Shape{3, 2}, Shape{5, 101}, Shape{7, 30'001}}) {
    const Tensor input = normal_tensor(mesh, BFloat16, shape, 1);
    for (const Topology topology : kTopologies) {
      for (const auto axis : {std::optional<std::int64_t>(), {0}, {1}}) {
        SCOPED_TRACE(to_string(shape));
        expect_same_bits(input, every_op({.cluster_axis = axis, .topology = topology}));
      }
    }
  }
}

TEST(Network, CutsALongCallIntoPieces) {
  const Tensor input = Tensor::empty(MeshDevice::open({3}), Float64, Shape{3, 750'001});
  for (int device = 0; device < 3; ++device) {
    const std::span values(reinterpret_cast<double*>(input.data(device)), volume(input.shape()));
    std::iota(values.begin(), values.end(), device / 3.0);
  }
  expect_same_bits(input, every_op({}));
}

TEST(Network, FusesAfterTheSum) {
  const Mesh whole = MeshDevice::open({3});
  const Tensor weight = normal_tensor(whole, Float16, {96}, 2);
  const auto norm = [&](const Tensor& x) {
    const auto own = x.mesh()->own_device();
    const FusedOptions options{.norm_weight = own ? own_part(weight, x.mesh(), *own) : weight};
    return all_reduce_fused(x, AllReduceFusionOp::RmsNorm, options).front();
  };
  expect_same_bits(normal_tensor(whole, Float16, {5, 96}, 1), {norm});
}

TEST(Network, AMismatchWritesNothingAndPoisonsTheGroup) {
  on_ranks({2}, [](const Mesh& mesh, int rank) {
    const Tensor x = Tensor::empty(mesh, rank == 0 ? Float16 : BFloat16, Shape{1});
    const std::array one{std::byte{0}, std::byte{0x3C}};
    x.write(rank, one);
    const auto call = [&] { all_reduce(x, ReduceType::Sum, {.output = x}); };
    EXPECT_TRUE(throws<CommunicationError>(call, "rank 1 called all_reduce(1 x bfloat16, Sum"));
    EXPECT_EQ(std::memcmp(x.data(rank), one.data(), one.size()), 0);
    EXPECT_TRUE(throws<CommunicationError>(call, "cannot be used any more"));
  });
}

}  // namespace
}  // namespace ttnn_ccl::test
