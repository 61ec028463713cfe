#include "runtime/shm/zero_copy.hpp"

#include "core/error.hpp"
#include "runtime/shm/offer.hpp"

namespace ttnn_ccl::shm {

bool ZeroCopy::agree_and_try(const Launch& staged, Group& group) {
  enum Word : std::uint8_t { kTerms, kInputOffset, kOutputOffset };
  const int rank = group.options().rank;
  const auto offer = staged.fusion ? std::nullopt : Offer::of(staged, rank);
  if (!offer) {
    group.agree(Signature::of(staged));
    return false;
  }
  const std::array words{static_cast<std::int64_t>(offer->terms), offer->input_offset,
                         offer->output_offset};
  group.agree(Signature::of(staged), words);
  const int size = staged.groups.size;
  const auto words_of = [&](int peer) { return peer == rank ? words : group.words_of(peer); };
  for (int peer = 0; peer < size; ++peer) {
    if (words_of(peer).empty() || words_of(peer)[kTerms] != words[kTerms]) return false;
  }

  auto program = std::move(launch_.program);
  if (!program || program->key() != offer->key) program = programs_.get(offer->key);
  launch_ = staged;
  launch_.program = std::move(program);
  if (staged.program->key().algorithm == Algorithm::OneShot) {
    launch_.chunks.clear();
    cut_flat({0, staged.chunks.front().count}, size, launch_.chunks);
  }
  for (int peer = 0; peer < size; ++peer) {
    const auto theirs = words_of(peer);
    launch_.inputs[peer] = offer->input->base() + theirs[kInputOffset];
    if (offer->output) launch_.outputs[peer] = offer->output->base() + theirs[kOutputOffset];
  }

  try {
    group.runner().run(launch_, rank, true);
    // A peer that gave up on this rank may have changed its input before this rank had read it.
    group.throw_if_poisoned();
  } catch (...) {
    // Likewise, a peer that was stuck may yet wake up and write.
    if (offer->output) offer->output->withdraw();
    throw;
  }
  if (offer->input->is_withdrawn() || (offer->output && offer->output->is_withdrawn())) {
    fail<CommunicationError>(staged.name, ": another call on the same memory failed meanwhile");
  }
  return true;
}

}  // namespace ttnn_ccl::shm
