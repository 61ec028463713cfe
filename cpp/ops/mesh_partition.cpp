#include "ops/call.hpp"

namespace ttnn_ccl {

Tensor mesh_partition(const Tensor& input, std::int64_t dim, const CallOptions& options) {
  const Call call("mesh_partition", input, options);
  const int axis = call.check_dim(dim);
  const Groups& groups = call.groups();

  std::vector<Shape> shapes;
  std::vector<Chunk> chunks;
  for (int device = 0; device < input.mesh()->size(); ++device) {
    const DimView whole(input.shape(device), axis);
    const Range own = chunk_of(whole.length, groups.size, groups.rank_of(device));
    shapes.push_back(input.shape(device));
    shapes.back()[axis] = own.size();
    chunks.push_back({whole.count(own), whole.window(own), Window::dense(0, whole.count(own))});
  }
  Call::Plan plan = plan_local_copy(ShardShapes(std::move(shapes)), std::move(chunks));
  plan.replicated = input.replicated() & ~groups.axes;
  return call.run(std::move(plan));
}

}  // namespace ttnn_ccl
