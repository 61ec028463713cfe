#include "ops/call.hpp"

namespace ttnn_ccl {

Call::Plan plan_all_reduce(const Call& call, ReduceType op, Topology topology,
                           AllReduceStrategy strategy) {
  call.check_shapes_agree();
  call.check_reducible(op);
  const Tensor& input = call.input();
  const Groups& groups = call.groups();
  const Algorithm algorithm = all_reduce_algorithm(topology, strategy, groups.size, input.bytes(0));

  std::vector<Chunk> chunks;
  chunks.reserve(input.mesh()->size());
  for (int group = 0; group < groups.count; ++group) {
    cut_flat({0, volume(call.shape(group))},
             chunk_count({Collective::AllReduce, algorithm, groups.size}), chunks);
  }
  return {.key = {Collective::AllReduce, algorithm},
          .op = op,
          .output_shapes = input.shapes(),
          .chunks = std::move(chunks),
          .replicated = input.replicated() | groups.axes};
}

Tensor all_reduce(const Tensor& input, ReduceType op, const CallOptions& options,
                  AllReduceStrategy strategy) {
  const Call call("all_reduce", input, options);
  return call.run(plan_all_reduce(call, op, options.topology, strategy));
}

}  // namespace ttnn_ccl
