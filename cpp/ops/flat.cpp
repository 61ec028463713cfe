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
  void cut(Window Chunk::* side, std::vector<Chunk>& chunks) const {
    for (int index = 0; index < std::ssize(parts_); ++index) {
      chunks.emplace_back(Chunk::whole(parts_[index].count)).*side = window(index);
    }
  }

 private:
  std::span<const Part> parts_;
  std::int64_t size_;
  std::byte* base_ = nullptr;
};

void check_call(const FlatCall& call, int size, int rank) {
  using enum FlatCall::Kind;
  if (call.kind == AllReduce || call.kind == Reduce || call.kind == ReduceScatter) {
    check_reducible(call.name, call.dtype, call.op);
  }
  if (call.root < 0 || call.root >= size) {
    fail(call.name, ": root ", call.root, " is out of range; use 0 to ", size - 1);
  }
  const auto check_list = [&](std::span<const Part> parts) {
    if (std::ssize(parts) == size) return;
    fail(call.name, ": got ", parts.size(), " tensors or sizes; give one for each of the ", size,
         " ranks");
  };
  const auto check_own = [&](const char* role, Part own, const char* whole,
                             std::span<const Part> parts) {
    check_list(parts);
    if (own.count == parts[rank].count) return;
    fail(call.name, ": the ", role, " has ", own.count, " elements, but its part of the ", whole,
         " has ", parts[rank].count);
  };
  if (call.kind == AllGather) check_own("input", call.inputs.front(), "output", call.outputs);
  if (call.kind == ReduceScatter) check_own("output", call.outputs.front(), "input", call.inputs);
  if (call.kind != AllToAll) return;
  check_list(call.inputs);
  check_list(call.outputs);
}

/// Only here does a rank not know what passes between two others, so it has to ask.
std::vector<Chunk> all_to_all_chunks(const FlatCall& call, const Spread& sent,
                                     const Spread& received, const MeshDevice& mesh, Host& host) {
  const int size = mesh.size();
  Words own;
  for (const auto parts : {call.inputs, call.outputs}) {
    for (const Part& part : parts) own.push_back(part.count);
  }
  const auto counts = mesh.exchange(call.name, call.dtype, own, host);

  std::vector<Chunk> chunks;
  for (int from = 0; from < size; ++from) {
    // A peer's parts most likely lie end to end. If all do, they can be read in place.
    std::int64_t offset = 0;
    for (int to = 0; to < size; ++to) {
      if (counts[from][to] != counts[to][size + from]) {
        const std::string reason = concat("the ranks disagree: in ", call.name, ", rank ", from,
                                          " sends ", counts[from][to], " elements to rank ", to,
                                          ", which expects ", counts[to][size + from]);
        mesh.transport(call.name)->poison(reason);
        fail_group(reason);
      }
      Chunk& chunk = chunks.emplace_back(Chunk::whole(counts[from][to]));
      if (chunk.count > 0) chunk.input.offset = std::exchange(offset, offset + chunk.count);
      if (mesh.holds(from)) chunk.input = sent.window(to);
      if (mesh.holds(to)) chunk.output = received.window(from);
    }
  }
  return chunks;
}

}  // namespace

void run_flat(const FlatCall& call, MeshDevice& mesh, Host& host) {
  const int size = mesh.size();
  const int rank = mesh.own_device().value();
  check_call(call, size, rank);
  const Spread outputs(call.outputs, call.dtype);
  const Spread inputs(call.inputs.empty() ? call.outputs : call.inputs, call.dtype);
  const std::int64_t count = call.outputs.front().count;

  ProgramKey key{.size = size};
  // The lists of this thread's last call. New ones would take a twentieth of a small call's time.
  static thread_local Launch last;
  Launch launch{.groups = {.size = size},
                .dtype = call.dtype,
                .op = call.op,
                .inputs = std::move(last.inputs),
                .outputs = std::move(last.outputs),
                .chunks = std::move(last.chunks),
                .name = call.name};
  launch.inputs.assign(size, nullptr);
  launch.outputs.assign(size, nullptr);
  launch.chunks.clear();
  launch.inputs[rank] = inputs.base();
  launch.outputs[rank] = outputs.base();
  switch (call.kind) {
    case FlatCall::Kind::AllReduce:
      key.collective = Collective::AllReduce;
      key.algorithm = all_reduce_algorithm(Topology::Direct, AllReduceStrategy::Auto, size,
                                           count * element_size(call.dtype));
      cut_flat({0, count}, chunk_count(key), launch.chunks);
      break;
    case FlatCall::Kind::Reduce:  // A reduce_scatter in which only the root has a share.
      key.collective = Collective::ReduceScatter;
      launch.chunks.resize(size);
      launch.chunks[call.root] = Chunk::whole(count);
      launch.root = call.root;
      break;
    case FlatCall::Kind::Broadcast:
      key.collective = Collective::Broadcast;
      key.sender = call.root;
      launch.chunks = {Chunk::whole(count)};
      break;
    case FlatCall::Kind::AllGather:
      key.collective = Collective::AllGather;
      outputs.cut(&Chunk::output, launch.chunks);
      break;
    case FlatCall::Kind::ReduceScatter:
      key.collective = Collective::ReduceScatter;
      inputs.cut(&Chunk::input, launch.chunks);
      break;
    case FlatCall::Kind::AllToAll:
      key.collective = Collective::AllToAll;
      launch.chunks = all_to_all_chunks(call, inputs, outputs, mesh, host);
  }
  mesh.run(key, launch, host);
  last = std::move(launch);
}

}  // namespace ttnn_ccl
