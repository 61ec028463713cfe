// The collectives. Each group of the mesh runs its own, and all of them check their arguments
// before they write anything. On a GPU they queue their work and return without waiting for it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "algorithms/algorithms.hpp"
#include "core/error.hpp"
#include "ops/host.hpp"
#include "ops/tensor.hpp"

namespace ttnn_ccl {

struct CallOptions {
  /// The mesh coordinate that varies within a group. By default the whole mesh is one group.
  std::optional<std::int64_t> cluster_axis{};
  Topology topology = Topology::Direct;
  std::int64_t num_links = 1;
  /// Written and returned, in place of a new tensor.
  std::optional<Tensor> output{};
  Host* host = nullptr;
};

/// Gives every device its group's shards joined on `dim`, on which their sizes may differ.
Tensor all_gather(const Tensor& input, std::int64_t dim, const CallOptions& options = {});

/// all_gather over a line, whatever the options say.
Tensor line_all_gather(const Tensor& input, std::int64_t dim, CallOptions options = {});

/// Reduces the group's shards and gives rank r slice r of `dim`. Slices have ceil(size / N)
/// entries until those run out, so the last may be short or empty.
Tensor reduce_scatter(const Tensor& input, std::int64_t dim, ReduceType op = ReduceType::Sum,
                      const CallOptions& options = {});

/// Gives every device the reduction of its group's shards. The output may be the input.
Tensor all_reduce(const Tensor& input, ReduceType op = ReduceType::Sum,
                  const CallOptions& options = {},
                  AllReduceStrategy strategy = AllReduceStrategy::Auto);

/// Each rank cuts `split_dim` as reduce_scatter does and sends slice r to rank r, who joins what it
/// gets on `concat_dim`. Shards may differ in size on `concat_dim`.
Tensor all_to_all(const Tensor& input, std::int64_t split_dim, std::int64_t concat_dim,
                  const CallOptions& options = {});

/// Gives the shard of the device `sender` to its whole group. Other groups keep their shards.
Tensor broadcast(const Tensor& input, std::int64_t sender, const CallOptions& options = {});

/// Gives each group the shard of its own rank `rank`.
Tensor broadcast_rank(const Tensor& input, int rank, const CallOptions& options = {});

/// broadcast_rank of each rank in turn.
std::vector<Tensor> all_broadcast(const Tensor& input, const CallOptions& options = {});

/// Rank r keeps slice r of `dim` of its own shard, cut as reduce_scatter does. Nothing is sent.
Tensor mesh_partition(const Tensor& input, std::int64_t dim, const CallOptions& options = {});

/// Gives `receiver` the shard of `sender`, along the row or column that they share, if any. Other
/// devices keep their shard of the given output, or without one get a copy of their input.
Tensor point_to_point(const Tensor& input, std::int64_t sender, std::int64_t receiver,
                      CallOptions options = {});

}  // namespace ttnn_ccl
