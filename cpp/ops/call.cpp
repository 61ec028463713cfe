#include "ops/call.hpp"

#include <algorithm>
#include <utility>

namespace ttnn_ccl {
namespace {

struct Extent {
  const std::byte* begin;
  const std::byte* end;
  int device;
  bool is_output;
};

/// Inputs may overlap each other. An output may overlap nothing.
void check_no_overlap(std::string_view op, std::vector<Extent> extents, bool may_be_input) {
  std::ranges::sort(extents, std::less{}, &Extent::begin);
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      if (!a->is_output && !b->is_output) continue;
      const Extent& output = a->is_output ? *a : *b;
      const Extent& other = a->is_output ? *b : *a;
      fail(op, ": output_tensor's shard ", output.device, " overlaps ",
           other.is_output ? "its shard " : "the input's shard ", other.device,
           "; give each device memory of its own", may_be_input ? ", or exactly its input" : "");
    }
  }
}

}  // namespace

DimView::DimView(const Shape& shape, int dim)
    : rows(volume(std::span(shape).first(dim))),
      length(shape[dim]),
      inner(volume(std::span(shape).subspan(dim + 1))) {}

Host& or_default(Host* host) {
  static Host default_host;
  return host != nullptr ? *host : default_host;
}

int checked_dim(std::string_view op, std::int64_t dim, const Shape& shape) {
  const auto rank = std::ssize(shape);
  if (dim < -rank || dim >= rank) {
    fail(op, ": dim ", dim, " is out of range for shape ", to_string(shape), "; ",
         rank == 0 ? "a scalar has no dims" : concat("use ", -rank, " to ", rank - 1));
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Call::Call(std::string_view op, const Tensor& input, const CallOptions& options, bool is_local)
    : op_(op),
      input_(input),
      options_(options),
      groups_(is_local ? Groups::of_one(input.mesh()->size())
                       : input.mesh()->shape().groups(op, options.cluster_axis)) {
  input.mesh()->check_open(op);
  pinned_input_ = input.pin(op);
  if (options.num_links < 1 || options.num_links > kMaxLinks) {
    fail(op, ": num_links ", options.num_links, " is out of range; use 1 to ", kMaxLinks);
  }
}

int Call::check_dim(std::int64_t dim) const {
  const Shape& first = input_.shape();
  for (const Shape& shape : input_.shapes().distinct()) {
    if (shape.size() == first.size()) continue;
    fail(op_, ": shards have shapes ", to_string(first), " and ", to_string(shape),
         "; all must have the same number of dims");
  }
  return checked_dim(op_, dim, first);
}

void Call::check_shapes_agree(std::optional<int> except) const {
  if (input_.shapes().is_uniform()) return;
  for (int group = 0; group < groups_.count; ++group) {
    for (int rank = 1; rank < groups_.size; ++rank) {
      Shape expected = shape(group);
      if (except) expected[*except] = shape(group, rank)[*except];
      if (shape(group, rank) == expected) continue;
      fail(op_, ": device ", groups_.device(group, rank), " has shape ",
           to_string(shape(group, rank)), " but device ", groups_.device(group, 0), " has ",
           to_string(shape(group)), "; a group's shapes ",
           except ? concat("may differ only on dim ", *except) : "must be equal");
    }
  }
}

void Call::check_output(const Tensor& output, const ShardShapes& shapes, bool may_be_input) const {
  if (output.mesh() != input_.mesh())
    fail(op_, ": output_tensor is on another mesh than the input");
  if (output.dtype() != input_.dtype()) {
    fail(op_, ": output_tensor has dtype ", output.dtype(), "; it must have ", input_.dtype());
  }
  std::vector<Extent> extents;
  const auto add = [&](const Tensor& tensor, int device, bool is_output) {
    const std::byte* begin = tensor.data(device);
    if (const std::int64_t bytes = tensor.bytes(device); bytes > 0 && begin != nullptr) {
      extents.push_back({begin, begin + bytes, device, is_output});
    }
  };
  for (int device = 0; device < input_.mesh()->size(); ++device) {
    if (output.shape(device) != shapes[device]) {
      fail(op_, ": output_tensor has shape ", to_string(output.shape(device)), " on device ",
           device, "; it must have ", to_string(shapes[device]));
    }
    add(output, device, true);
    if (!may_be_input || output.data(device) != input_.data(device)) add(input_, device, false);
  }
  check_no_overlap(op_, std::move(extents), may_be_input);
}

Call::Plan plan_local_copy(ShardShapes output_shapes, std::vector<Chunk> chunks) {
  return {.key = {},
          .output_shapes = std::move(output_shapes),
          .chunks = std::move(chunks),
          .replicated = 0,
          .is_local = true};
}

Tensor Call::allocate(DType dtype, ShardShapes shapes) const {
  return host().allocate(input_.mesh(), dtype, std::move(shapes));
}

Tensor Call::output_for(const Plan& plan) const {
  if (!options_.output) return allocate(input_.dtype(), plan.output_shapes);
  check_output(*options_.output, plan.output_shapes, may_run_in_place(plan.key.collective));
  return *options_.output;
}

Tensor Call::run(Plan plan) const {
  Tensor output = output_for(plan);
  launch(std::move(plan), output);
  return output;
}

void Call::launch(Plan plan, const Tensor& output) const {
  const auto& mesh = input_.mesh();
  const Groups groups = plan.is_local ? Groups::of_one(mesh->size()) : groups_;
  const auto pinned_output = output.pin(op_);

  Launch launch{.groups = groups,
                .dtype = input_.dtype(),
                .op = plan.op,
                .chunks = std::move(plan.chunks),
                .name = op_,
                .fusion = plan.fusion,
                .epilogues = std::move(plan.epilogues)};
  launch.inputs.reserve(mesh->size());
  launch.outputs.reserve(mesh->size());
  for (int group = 0; group < groups.count; ++group) {
    for (int rank = 0; rank < groups.size; ++rank) {
      const int device = groups.device(group, rank);
      launch.inputs.push_back(input_.data(device));
      launch.outputs.push_back(output.data(device));
      launch.traffic += input_.bytes(device) + output.bytes(device);
    }
  }
  plan.key.lanes = static_cast<int>(options_.num_links);
  mesh->run(plan.key, launch, host());
  output.set_replicated(plan.replicated);
}

}  // namespace ttnn_ccl
