#include "ops/call.hpp"

namespace ttnn_ccl {

Tensor all_to_all(const Tensor& input, std::int64_t split_dim, std::int64_t concat_dim,
                  const CallOptions& options) {
  const Call call("all_to_all", input, options);
  const int split = call.check_dim(split_dim);
  const int join = call.check_dim(concat_dim);
  call.check_shapes_agree(join);
  const Groups& groups = call.groups();

  const auto slice = [&](int group, int from, int to) {
    return chunk_of(call.shape(group, from)[split], groups.size, to);
  };
  const auto joined_length = [&](int group, int from, int to) {
    return join == split ? slice(group, from, to).size() : call.shape(group, from)[join];
  };
  const auto received = [&](int group, int to) {
    Shape shape = call.shape(group);
    shape[split] = slice(group, 0, to).size();
    shape[join] = 0;
    for (int from = 0; from < groups.size; ++from) shape[join] += joined_length(group, from, to);
    return shape;
  };
  ShardShapes shapes = call.shapes(/*same_for_all=*/false, received);

  std::vector<Chunk> chunks;
  for (int group = 0; group < groups.count; ++group) {
    std::vector<Range> filled(groups.size);
    for (int from = 0; from < groups.size; ++from) {
      const DimView sent(call.shape(group, from), split);
      for (int to = 0; to < groups.size; ++to) {
        const DimView joined(shapes[groups.device(group, to)], join);
        const Range part = slice(group, from, to);
        filled[to] = {filled[to].end, filled[to].end + joined_length(group, from, to)};
        chunks.push_back({sent.count(part), sent.window(part), joined.window(filled[to])});
      }
    }
  }
  return call.run({.key = {Collective::AllToAll, algorithm_for(options.topology)},
                   .output_shapes = std::move(shapes),
                   .chunks = std::move(chunks),
                   .replicated = input.replicated() & ~groups.axes});
}

}  // namespace ttnn_ccl
