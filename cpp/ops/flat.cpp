#include "ops/flat.hpp"

#include <utility>

#include "algorithms/algorithms.hpp"
#include "core/error.hpp"

namespace ttnn_ccl {
namespace {

/// A list of parts as windows into one buffer, which starts at the lowest of them.
class Spread {
 public:
  Spread(std::span<const Part> parts, DType dtype) : parts_(parts), size_(element_size(dtype)) {
    for (const Part& part : parts) {
      if (part.count > 0 && (base_ == nullptr || std::less{}(part.data, base_))) base_ = part.data;
    }
  }

  std::byte* base() const { return base_; }
  Window window(int index) const {
    const Part& part = parts_[index];
    return Window::dense(part.count == 0 || base_ == nullptr ? 0 : (part.data - base_) / size_,
                         part.count);
  }

  /// A chunk for each part, which lies in the part on one `side`, and on the other at the start.
  std::vector<Chunk> chunks(Window Chunk::* side) const {
    std::vector<Chunk> all(parts_.size());
    for (int index = 0; index < std::ssize(parts_); ++index) {
      all[index] = Chunk::whole(parts_[index].count);
      all[index].*side = window(index);
    }
    return all;
  }

 private:
  std::span<const Part> parts_;
  std::int64_t size_;
  std::byte* base_ = nullptr;
};

}  // namespace

void FlatCall::run(const ProgramKey& key, Launch launch, std::byte* input,
                   std::byte* output) const {
  launch.groups = {.size = mesh_.size()};
  launch.dtype = dtype_;
  launch.inputs.resize(mesh_.size());
  launch.outputs.resize(mesh_.size());
  launch.inputs[rank_] = input;
  launch.outputs[rank_] = output;
  mesh_.run(key, launch, host_);
}

void FlatCall::check_root(std::string_view op, int root) const {
  if (root >= 0 && root < mesh_.size()) return;
  fail(op, ": root ", root, " is out of range; use 0 to ", mesh_.size() - 1);
}

void FlatCall::check_parts(std::string_view op, std::span<const Part> parts) const {
  if (std::ssize(parts) == mesh_.size()) return;
  fail(op, ": got ", parts.size(), " tensors or sizes; give one for each of the ", mesh_.size(),
       " ranks");
}

void FlatCall::all_reduce(Part data, ReduceType op) const {
  Launch launch{.op = op, .name = "all_reduce"};
  check_reducible(launch.name, dtype_, op);
  const Algorithm algorithm = all_reduce_algorithm(Topology::Direct, AllReduceStrategy::Auto,
                                                   mesh_.size(), data.count * element_size(dtype_));
  const ProgramKey key{Collective::AllReduce, algorithm, mesh_.size()};
  launch.chunks.reserve(chunk_count(key));
  cut_flat({0, data.count}, chunk_count(key), launch.chunks);
  run(key, std::move(launch), data.data, data.data);
}

// A reduce_scatter in which only the root has a share.
void FlatCall::reduce(Part data, ReduceType op, int root) const {
  Launch launch{
      .op = op, .chunks = std::vector<Chunk>(mesh_.size()), .name = "reduce", .root = root};
  check_reducible(launch.name, dtype_, op);
  check_root(launch.name, root);
  launch.chunks[root] = Chunk::whole(data.count);
  run({Collective::ReduceScatter}, std::move(launch), data.data, data.data);
}

void FlatCall::broadcast(Part data, int root) const {
  check_root("broadcast", root);
  run({.collective = Collective::Broadcast, .sender = root},
      {.chunks = {Chunk::whole(data.count)}, .name = "broadcast"}, data.data, data.data);
}

void FlatCall::all_gather(Part input, std::span<const Part> outputs) const {
  Launch launch{.name = "all_gather"};
  check_parts(launch.name, outputs);
  if (input.count != outputs[rank_].count) {
    fail("all_gather: the input has ", input.count, " elements, but its place in the output has ",
         outputs[rank_].count);
  }
  const Spread spread(outputs, dtype_);
  launch.chunks = spread.chunks(&Chunk::output);
  run({Collective::AllGather}, std::move(launch), input.data, spread.base());
}

void FlatCall::reduce_scatter(std::span<const Part> inputs, Part output, ReduceType op) const {
  Launch launch{.op = op, .name = "reduce_scatter"};
  check_reducible(launch.name, dtype_, op);
  check_parts(launch.name, inputs);
  if (output.count != inputs[rank_].count) {
    fail("reduce_scatter: the output has ", output.count,
         " elements, but its part of the input has ", inputs[rank_].count);
  }
  const Spread spread(inputs, dtype_);
  launch.chunks = spread.chunks(&Chunk::input);
  run({Collective::ReduceScatter}, std::move(launch), spread.base(), output.data);
}

void FlatCall::all_to_all(std::span<const Part> inputs, std::span<const Part> outputs) const {
  Launch launch{.name = "all_to_all"};
  const int size = mesh_.size();
  // Only here does a rank not know what passes between two others.
  Words own;
  for (const auto parts : {inputs, outputs}) {
    check_parts(launch.name, parts);
    for (const Part& part : parts) own.push_back(part.count);
  }
  const auto counts = mesh_.exchange(launch.name, dtype_, own, host_);

  const Spread sent(inputs, dtype_);
  const Spread received(outputs, dtype_);
  for (int from = 0; from < size; ++from) {
    for (int to = 0; to < size; ++to) {
      if (counts[from][to] != counts[to][size + from]) {
        const std::string reason =
            concat("the ranks disagree: in all_to_all, rank ", from, " sends ", counts[from][to],
                   " elements to rank ", to, ", which expects ", counts[to][size + from]);
        mesh_.transport(launch.name)->poison(reason);
        fail_group(reason);
      }
      Chunk& chunk = launch.chunks.emplace_back(Chunk::whole(counts[from][to]));
      if (from == rank_) chunk.input = sent.window(to);
      if (to == rank_) chunk.output = received.window(from);
    }
  }
  run({Collective::AllToAll}, std::move(launch), sent.base(), received.base());
}

}  // namespace ttnn_ccl
