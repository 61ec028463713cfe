// The collectives. Each group of the mesh runs its own, and all of them check their arguments
// before they write anything. On a GPU they queue one kernel and return without waiting for it.
#pragma once

#include <cstdint>
#include <optional>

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

}  // namespace ttnn_ccl
