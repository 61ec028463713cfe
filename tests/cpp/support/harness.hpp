// Runs an op through the public API and compares every device's output with the reference.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <vector>

#include "tests/cpp/support/reference.hpp"
#include "ttnn_ccl.hpp"

namespace ttnn_ccl::test {

using Mesh = std::shared_ptr<MeshDevice>;
using Shard = std::vector<Bits>;

inline constexpr Topology kTopologies[] = {Topology::Ring, Topology::Linear, Topology::Direct};

/// Under AddressSanitizer it gives each CPU shard a heap block of exactly its size. The library's
/// own tensors have shards side by side in padded blocks, where no overrun would show.
Host& test_host();

/// The devices of each group, in rank order.
std::vector<std::vector<int>> groups_of(const Tensor& tensor,
                                        std::optional<std::int64_t> cluster_axis);

/// A tensor's elements, by device. An element of 16 bytes counts as two.
std::vector<Shard> download(const Tensor& tensor);
void upload(const Tensor& tensor, const std::vector<Shard>& shards);

/// Each bit pattern of a narrow dtype, in order.
Shard every_code(DType dtype);

/// Seeded by the shapes. Floats are mostly near 1, so that each of a sum's roundings shows, with a
/// few zeros, infinities, NaNs and arbitrary bit patterns among them.
Tensor random_tensor(const Mesh& mesh, DType dtype, ShardShapes shapes);

testing::AssertionResult gathers(const Tensor& input, int dim, const CallOptions& options = {});
testing::AssertionResult reduce_scatters(const Tensor& input, int dim,
                                         ReduceType op = ReduceType::Sum,
                                         const CallOptions& options = {});
testing::AssertionResult all_reduces(const Tensor& input, ReduceType op = ReduceType::Sum,
                                     const CallOptions& options = {},
                                     AllReduceStrategy strategy = AllReduceStrategy::Auto);

/// All three ops, on `dim` where they take one.
testing::AssertionResult all_ops_work(const Tensor& input, int dim,
                                      const CallOptions& options = {});

}  // namespace ttnn_ccl::test
