#include "ops/call.hpp"

namespace ttnn_ccl {

Tensor reduce_scatter(const Tensor& input, std::int64_t dim, ReduceType op,
                      const CallOptions& options) {
  const Call call("reduce_scatter", input, options);
  const int axis = call.check_dim(dim);
  call.check_shapes_agree();
  call.check_reducible(op);
  const Groups& groups = call.groups();

  const auto slice = [&](int group, int rank) {
    return chunk_of(call.shape(group)[axis], groups.size, rank);
  };
  const auto sliced = [&](int group, int rank) {
    Shape shape = call.shape(group);
    shape[axis] = slice(group, rank).size();
    return shape;
  };
  const bool even = input.shapes().is_uniform() && input.shape()[axis] % groups.size == 0;

  std::vector<Chunk> chunks;
  chunks.reserve(input.mesh()->size());
  for (int group = 0; group < groups.count; ++group) {
    const DimView whole(call.shape(group), axis);
    for (int rank = 0; rank < groups.size; ++rank) {
      const Range own = slice(group, rank);
      chunks.push_back({whole.count(own), whole.window(own), Window::dense(0, whole.count(own))});
    }
  }
  return call.run({.key = {Collective::ReduceScatter, algorithm_for(options.topology)},
                   .op = op,
                   .output_shapes = call.shapes(even, sliced),
                   .chunks = std::move(chunks),
                   .replicated = input.replicated() & ~groups.axes});
}

}  // namespace ttnn_ccl
