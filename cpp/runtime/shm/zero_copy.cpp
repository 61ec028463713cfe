#include "runtime/shm/zero_copy.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace ttnn_ccl::shm {
namespace {

/// Only an all_reduce writes its peers' outputs, so only it needs them to be its inputs.
bool has_zero_copy_form(const Launch& launch, int rank) {
  const ProgramKey& key = launch.program->key();
  return !launch.gpu && !launch.fusion && launch.groups.count == 1 && key.size > 1 &&
         key.algorithm >= Algorithm::Direct &&
         (key.collective != Collective::AllReduce || launch.inputs[rank] == launch.outputs[rank]);
}

std::int64_t end_of(const Window& window, std::int64_t count) {
  if (window.run == count) return window.offset + count;
  return count == 0 ? 0 : window.offset + (count / window.run - 1) * window.stride + window.run;
}

}  // namespace

Offer::Offer(const Launch& launch, int rank) {
  if (!has_zero_copy_form(launch, rank)) return;
  const std::byte* const input = launch.inputs[rank];
  buffer_ = SharedBuffer::holding(input);
  if (!buffer_) return;

  std::uint64_t layout = buffer_->id();
  std::int64_t elements = 0;
  for (int index = 0; const Chunk& chunk : launch.chunks) {
    mix_into(layout, chunk.input.offset, chunk.input.stride);
    if (contributors(launch.program->key(), index++).contains(rank)) {
      elements = std::max(elements, end_of(chunk.input, chunk.count));
    }
  }
  words_ = {static_cast<std::int64_t>(layout), input - buffer_->base()};
  // The parts of a list may lie anywhere.
  if (elements * element_size(launch.dtype) > buffer_->own_end() - input) buffer_.reset();
}

bool Offer::is_matched(const Group& group) const {
  if (!buffer_) return false;
  for (int rank = 0; rank < group.options().size; ++rank) {
    const auto theirs = group.words_of(rank);
    if (theirs.empty() || theirs[kLayout] != words_[kLayout]) return false;
  }
  return true;
}

void ZeroCopy::run(const Launch& staged, const Offer& offer, Group& group) {
  ProgramKey key = staged.program->key();
  const bool writes_peers = key.collective == Collective::AllReduce;
  launch_ = staged;
  if (key.algorithm == Algorithm::OneShot) {  // Both sum in tree order.
    key.algorithm = Algorithm::Direct;
    launch_.chunks.clear();
    cut_flat({0, staged.chunks.front().count}, key.size, launch_.chunks);
  }
  key.zero_copy = key.pulls = true;
  launch_.program = programs_.get(key);
  for (int rank = 0; rank < key.size; ++rank) {
    launch_.inputs[rank] = offer.buffer_->base() + group.words_of(rank)[Offer::kOffset];
  }
  if (writes_peers) launch_.outputs = launch_.inputs;

  try {
    group.runner().run(launch_, group.options().rank, true);
    // A peer that gave up on this rank may have changed its input before this rank had read it.
    group.throw_if_poisoned();
  } catch (...) {
    // Likewise, a peer that was stuck may yet wake up and write.
    if (writes_peers) offer.buffer_->withdraw();
    throw;
  }
  if (offer.buffer_->is_withdrawn()) {
    fail<CommunicationError>(staged.name, ": another call on the same memory failed meanwhile");
  }
}

}  // namespace ttnn_ccl::shm
