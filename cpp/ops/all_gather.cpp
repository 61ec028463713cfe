#include "ops/call.hpp"

namespace ttnn_ccl {
namespace {

Tensor gather(std::string_view op, const Tensor& input, std::int64_t dim,
              const CallOptions& options) {
  const Call call(op, input, options);
  const int axis = call.check_dim(dim);
  call.check_shapes_agree(axis);
  const Groups& groups = call.groups();

  const auto joined = [&](int group, int /*rank*/) {
    Shape shape = call.shape(group);
    for (int rank = 1; rank < groups.size; ++rank) shape[axis] += call.shape(group, rank)[axis];
    return shape;
  };
  ShardShapes shapes = call.shapes(input.shapes().is_uniform(), joined);

  std::vector<Chunk> chunks;
  chunks.reserve(input.mesh()->size());
  for (int group = 0; group < groups.count; ++group) {
    const DimView whole(shapes[groups.device(group, 0)], axis);
    Range slice;
    for (int rank = 0; rank < groups.size; ++rank) {
      slice = {slice.end, slice.end + call.shape(group, rank)[axis]};
      const std::int64_t count = whole.count(slice);
      chunks.push_back({count, Window::dense(0, count), whole.window(slice)});
    }
  }
  return call.run({.key = {Collective::AllGather, algorithm_for(options.topology)},
                   .output_shapes = std::move(shapes),
                   .chunks = std::move(chunks),
                   .replicated = input.replicated() | groups.axes});
}

}  // namespace

Tensor all_gather(const Tensor& input, std::int64_t dim, const CallOptions& options) {
  return gather("all_gather", input, dim, options);
}

Tensor line_all_gather(const Tensor& input, std::int64_t dim, CallOptions options) {
  options.topology = Topology::Linear;
  return gather("line_all_gather", input, dim, options);
}

}  // namespace ttnn_ccl
