#include "ops/call.hpp"

namespace ttnn_ccl {

Tensor all_reduce(const Tensor& input, ReduceType op, const CallOptions& options,
                  AllReduceStrategy strategy) {
  const Call call("all_reduce", input, options);
  call.check_shapes_agree();
  call.check_reducible(op);
  const Groups& groups = call.groups();
  const Algorithm algorithm =
      all_reduce_algorithm(options.topology, strategy, groups.size, input.bytes(0));

  const int per_group = chunk_count({Collective::AllReduce, algorithm, groups.size});
  std::vector<Chunk> chunks;
  chunks.reserve(input.mesh()->size());
  for (int group = 0; group < groups.count; ++group) {
    const std::int64_t count = volume(call.shape(group));
    for (int index = 0; index < per_group; ++index) {
      const Range slice = slice_of(count, all_reduce_chunk_length(count, per_group), index);
      const Window window = Window::dense(slice.begin, slice.size());
      chunks.push_back({slice.size(), window, window});
    }
  }
  return call.run({.collective = Collective::AllReduce,
                   .algorithm = algorithm,
                   .op = op,
                   .output_shapes = input.shapes(),
                   .chunks = std::move(chunks),
                   .replicated = input.replicated() | groups.axes});
}

}  // namespace ttnn_ccl
