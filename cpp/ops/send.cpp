// The broadcasts and point_to_point: one device's shard replaces those of some others in its group.
#include "ops/call.hpp"

namespace ttnn_ccl {
namespace {

int check_device(std::string_view op, const char* role, std::int64_t device, const Tensor& input) {
  if (device < 0 || device >= input.mesh()->size()) {
    fail(op, ": ", role, " ", device, " is out of range; use 0 to ", input.mesh()->size() - 1);
  }
  return static_cast<int>(device);
}

/// Without a `receiver`, the sender's whole group receives.
Tensor send(const Call& call, const CallOptions& options, int sender, std::optional<int> receiver) {
  const Tensor& input = call.input();
  const Groups& groups = call.groups();
  const int active = groups.group_of(sender);
  const auto receives = [&](int device) {
    return receiver ? device == *receiver : groups.group_of(device) == active;
  };
  // A point-to-point leaves the rest of a given output alone.
  const bool keeps_output = receiver && options.output && options.output->mesh() == input.mesh();
  const Tensor& kept = keeps_output ? *options.output : input;
  const auto shape_of = [&](int group, int rank) {
    const int device = groups.device(group, rank);
    return receives(device) ? input.shape(sender) : kept.shape(device);
  };

  // A shard that replaces its own replica changes nothing.
  const AxisSet all_axes = input.mesh()->shape().all_axes();
  const bool changes_nothing = &kept == &input && (groups.axes & ~input.replicated()) == 0;
  const AxisSet replicated = changes_nothing ? input.replicated() : 0;

  Call::Plan plan{.key = {.collective = receiver ? Collective::PointToPoint : Collective::Broadcast,
                          .algorithm = algorithm_for(options.topology),
                          .sender = groups.rank_of(sender),
                          .receiver = groups.rank_of(receiver.value_or(0))},
                  .output_shapes = call.shapes(/*same_for_all=*/false, shape_of),
                  .chunks = std::vector<Chunk>(groups.count),
                  .replicated = receiver || groups.count > 1 ? replicated : all_axes};
  plan.chunks[active] = whole_shard(input.shape(sender));
  Tensor output = call.output_for(plan);

  std::vector<Chunk> copies(input.mesh()->size());
  for (int device = 0; device < input.mesh()->size(); ++device) {
    if (receives(device) || kept.data(device) == output.data(device)) continue;
    copies[device] = whole_shard(input.shape(device));
  }
  if (std::ranges::any_of(copies, &Chunk::count)) {
    call.launch(plan_local_copy(plan.output_shapes, std::move(copies)), output);
  }
  call.launch(std::move(plan), output);
  return output;
}

}  // namespace

Tensor broadcast(const Tensor& input, std::int64_t sender, const CallOptions& options) {
  const Call call("broadcast", input, options);
  return send(call, options, check_device("broadcast", "sender", sender, input), std::nullopt);
}

// A gather in which the other ranks have nothing to give, so that all ranks share one program.
Tensor broadcast_rank(const Tensor& input, int rank, const CallOptions& options) {
  const Call call("all_broadcast", input, options);
  const Groups& groups = call.groups();
  if (rank < 0 || rank >= groups.size) {
    fail("all_broadcast: rank ", rank, " is out of range; use 0 to ", groups.size - 1);
  }
  std::vector<Chunk> chunks(input.mesh()->size());
  for (int group = 0; group < groups.count; ++group) {
    chunks[group * groups.size + rank] = whole_shard(call.shape(group, rank));
  }
  const auto sent = [&](int group, int /*receiver*/) { return call.shape(group, rank); };
  return call.run({.key = {Collective::AllGather, algorithm_for(options.topology)},
                   .output_shapes = call.shapes(input.shapes().is_uniform(), sent),
                   .chunks = std::move(chunks),
                   .replicated = input.replicated() | groups.axes});
}

std::vector<Tensor> all_broadcast(const Tensor& input, const CallOptions& options) {
  if (options.output) fail("all_broadcast: it has an output for each rank; give no output tensor");
  const int size = input.mesh()->shape().groups("all_broadcast", options.cluster_axis).size;
  std::vector<Tensor> entries;
  entries.reserve(size);
  for (int rank = 0; rank < size; ++rank) entries.push_back(broadcast_rank(input, rank, options));
  return entries;
}

Tensor point_to_point(const Tensor& input, std::int64_t sender, std::int64_t receiver,
                      CallOptions options) {
  constexpr const char* kOp = "point_to_point";
  const int from = check_device(kOp, "sender", sender, input);
  const int to = check_device(kOp, "receiver", receiver, input);
  const MeshShape& mesh = input.mesh()->shape();
  options.cluster_axis.reset();
  for (std::int64_t axis = 0; axis < std::ssize(mesh.dims()); ++axis) {
    const Groups groups = mesh.groups(kOp, axis);
    if (groups.group_of(from) == groups.group_of(to)) options.cluster_axis = axis;
  }
  return send(Call(kOp, input, options), options, from, to);
}

}  // namespace ttnn_ccl
