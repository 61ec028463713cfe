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

 private:
  std::span<const Part> parts_;
  std::int64_t size_;
  std::byte* base_ = nullptr;
};

}  // namespace

FlatCollectives::FlatCollectives(std::shared_ptr<shm::Communicator> communicator)
    : communicator_(std::move(communicator)),
      programs_(build_program),
      rank_(communicator_->rank()),
      size_(communicator_->size()) {}

Launch FlatCollectives::launch_for(std::string_view op, const PartKind& kind, ProgramKey key,
                                   std::byte* input, std::byte* output) {
  key.size = size_;
  Launch launch{.program = programs_.get(key),
                .groups = {.size = size_},
                .dtype = kind.dtype,
                .name = op,
                .gpu = kind.gpu};
  launch.inputs.resize(size_);
  launch.outputs.resize(size_);
  launch.inputs[rank_] = input;
  launch.outputs[rank_] = output;
  launch.chunks.reserve(chunk_count(key));
  if (kind.gpu) launch.streams = {kind.stream};
  return launch;
}

void FlatCollectives::check_root(std::string_view op, int root) const {
  if (root < 0 || root >= size_)
    fail(op, ": root ", root, " is out of range; use 0 to ", size_ - 1);
}

void FlatCollectives::check_parts(std::string_view op, std::span<const Part> parts) const {
  if (std::ssize(parts) == size_) return;
  fail(op, ": got ", parts.size(), " tensors or sizes; give one for each of the ", size_, " ranks");
}

void FlatCollectives::all_reduce(const PartKind& kind, Part data, ReduceType op) {
  check_reducible("all_reduce", kind.dtype, op);
  const Algorithm algorithm = all_reduce_algorithm(Topology::Direct, AllReduceStrategy::Auto, size_,
                                                   data.count * element_size(kind.dtype));
  Launch launch =
      launch_for("all_reduce", kind, {Collective::AllReduce, algorithm}, data.data, data.data);
  launch.op = op;
  cut_flat({0, data.count}, launch.chunks_per_group(), launch.chunks);
  communicator_->run(launch);
}

// A reduce_scatter in which only the root has a share.
void FlatCollectives::reduce(const PartKind& kind, Part data, ReduceType op, int root) {
  check_reducible("reduce", kind.dtype, op);
  check_root("reduce", root);
  Launch launch = launch_for("reduce", kind, {Collective::ReduceScatter}, data.data, data.data);
  launch.op = op;
  launch.chunks.resize(size_);
  launch.chunks[root] = Chunk::whole(data.count);
  auto signature = shm::Signature::of(launch);
  signature.root = static_cast<std::int16_t>(root);
  communicator_->run(launch, signature);
}

void FlatCollectives::broadcast(const PartKind& kind, Part data, int root) {
  check_root("broadcast", root);
  Launch launch =
      launch_for("broadcast", kind, {.collective = Collective::Broadcast, .sender = root},
                 data.data, data.data);
  launch.chunks = {Chunk::whole(data.count)};
  communicator_->run(launch);
}

void FlatCollectives::all_gather(const PartKind& kind, Part input, std::span<const Part> outputs) {
  check_parts("all_gather", outputs);
  if (input.count != outputs[rank_].count) {
    fail("all_gather: the input has ", input.count, " elements, but its place in the output has ",
         outputs[rank_].count);
  }
  const Spread spread(outputs, kind.dtype);
  Launch launch =
      launch_for("all_gather", kind, {Collective::AllGather}, input.data, spread.base());
  for (int rank = 0; rank < size_; ++rank) {
    launch.chunks.push_back(Chunk::whole(outputs[rank].count));
    launch.chunks.back().output = spread.window(rank);
  }
  communicator_->run(launch);
}

void FlatCollectives::reduce_scatter(const PartKind& kind, std::span<const Part> inputs,
                                     Part output, ReduceType op) {
  check_reducible("reduce_scatter", kind.dtype, op);
  check_parts("reduce_scatter", inputs);
  if (output.count != inputs[rank_].count) {
    fail("reduce_scatter: the output has ", output.count,
         " elements, but its part of the input has ", inputs[rank_].count);
  }
  const Spread spread(inputs, kind.dtype);
  Launch launch =
      launch_for("reduce_scatter", kind, {Collective::ReduceScatter}, spread.base(), output.data);
  launch.op = op;
  for (int rank = 0; rank < size_; ++rank) {
    launch.chunks.push_back(Chunk::whole(inputs[rank].count));
    launch.chunks.back().input = spread.window(rank);
  }
  communicator_->run(launch);
}

void FlatCollectives::all_to_all(const PartKind& kind, std::span<const Part> inputs,
                                 std::span<const Part> outputs) {
  check_parts("all_to_all", inputs);
  check_parts("all_to_all", outputs);
  // Only here does a rank not know what passes between two others.
  std::vector<std::int64_t> own;
  for (const auto parts : {inputs, outputs}) {
    for (const Part& part : parts) own.push_back(part.count);
  }
  shm::Signature signature("all_to_all");
  signature.dtype = kind.dtype;
  signature.on_gpu = kind.gpu.has_value();
  const auto counts = communicator_->exchange(signature, own);

  const Spread sent(inputs, kind.dtype);
  const Spread received(outputs, kind.dtype);
  Launch launch =
      launch_for("all_to_all", kind, {Collective::AllToAll}, sent.base(), received.base());
  for (int from = 0; from < size_; ++from) {
    for (int to = 0; to < size_; ++to) {
      if (counts[from][to] != counts[to][size_ + from]) {
        communicator_->give_up(concat("the ranks disagree: in all_to_all, rank ", from, " sends ",
                                      counts[from][to], " elements to rank ", to,
                                      ", which expects ", counts[to][size_ + from]));
      }
      Chunk& chunk = launch.chunks.emplace_back(Chunk::whole(counts[from][to]));
      if (from == rank_) chunk.input = sent.window(to);
      if (to == rank_) chunk.output = received.window(from);
    }
  }
  communicator_->run(launch);
}

void FlatCollectives::barrier() {
  communicator_->synchronize();
  communicator_->exchange(shm::Signature("barrier"), {});
}

}  // namespace ttnn_ccl
