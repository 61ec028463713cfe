#include "runtime/shm/group.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/error.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/fork.hpp"
#include "runtime/shm/rings.hpp"

namespace ttnn_ccl::shm {

using kernels::cpu::kLineBytes;

/// What a rank shows the others for one call. The line that they wait on brings what they compare.
struct alignas(kLineBytes) Group::Post {
  std::uint64_t flag;
  Header header;
  // With room for the kernels' prefetches, which would otherwise take the next post's lines.
  alignas(kLineBytes) std::byte enclosure[kEnclosureBytes + kernels::cpu::kPrefetchBytes];
  static_assert(sizeof flag + offsetof(Header, word_count) == kLineBytes);
};

struct Group::RankState {
  Post posts[2];  // In turn: a rank may write its next while others still read this one.
  alignas(kLineBytes) std::uint64_t calls_left;
  std::uint64_t gpu_calls;
  char reason[1024];
};

/// The GPUs' pages, the reporter, the ranks' states, the rings, the arena, the scratch.
struct Group::Layout {
  static constexpr std::int64_t kGpuBytes = std::int64_t{64} << 10;  // The largest kind of page.
  static constexpr std::int64_t kStates = kGpuBytes + kLineBytes;
  static_assert(kMaxDevices * kLineBytes <= kGpuBytes);

  static std::int64_t rings_offset(int size) {
    return kStates + size * static_cast<std::int64_t>(sizeof(RankState));
  }

  static std::int64_t arena_offset(int size) { return rings_offset(size) + Rings::bytes(size); }

  static std::int64_t scratch_offset(int size) {
    return round_up(arena_offset(size) + arena(size).bytes(), kGpuBytes);
  }

  /// Direct programs have a slot for each rank. Pieces this short stay in the cores' caches.
  static cpu::Arena::Layout arena(int size) {
    constexpr std::int64_t kPieceBytes = std::int64_t{128} << 10;
    return {.ranks = size, .set_bytes = std::min(size, 32) * kPieceBytes};
  }
};

std::int64_t Group::segment_bytes(int size, std::int64_t scratch_bytes) {
  if (size < 1 || size > kMaxDevices) {
    fail("a group of ", size, " processes is out of range; use 1 to ", kMaxDevices);
  }
  return Layout::scratch_offset(size) + size * scratch_bytes;
}

Group::Group(int descriptor, GroupOptions options)
    : options_(std::move(options)),
      timeout_(options_.timeout),
      segment_(descriptor, segment_bytes(options_.size, options_.scratch_bytes), options_.rank),
      arena_(segment_.data() + Layout::arena_offset(options_.size), Layout::arena(options_.size),
             options_.cores),
      runner_(arena_, options_.rank, [this](int peer, auto waited) { check_on(peer, waited); }) {
  for (int turn = 0; turn < 2; ++turn) {
    for (int rank = 0; rank < options_.size; ++rank) {
      flags_[turn].push_back(&state_of(rank).posts[turn].flag);
    }
  }
}

std::span<std::byte> Group::gpu_pages() const { return {segment_.data(), Layout::kGpuBytes}; }

std::byte* Group::ring_memory() const {
  return segment_.data() + Layout::rings_offset(options_.size);
}

Parts Group::scratch() const {
  std::byte* const first = segment_.data() + Layout::scratch_offset(options_.size);
  return {{std::shared_ptr<void>(), first}, options_.scratch_bytes};
}

/// The rank whose reason for a failure counts, plus one. Each has room for its own, so that one
/// which dies while writing holds nobody up.
std::atomic_ref<std::uint32_t> Group::reporter() const {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(segment_.data() + Layout::kGpuBytes));
}

Group::RankState& Group::state_of(int rank) const {
  return reinterpret_cast<RankState*>(segment_.data() + Layout::kStates)[rank];
}

Header& Group::header_of(int rank) const { return state_of(rank).posts[calls_ % 2].header; }

std::byte* Group::enclosure_of(int rank) const {
  return state_of(rank).posts[calls_ % 2].enclosure;
}

std::byte* Group::next_enclosure() const {
  throw_if_poisoned();  // After a barrier that has failed, a peer may still be reading it.
  return state_of(options_.rank).posts[(calls_ + 1) % 2].enclosure;
}

/// A call on a GPU does not make up for one that was refused.
std::uint64_t Group::call_number() const { return calls_ + skipped_ + (gpu_calls_ << 32); }

std::uint64_t Group::count_gpu_call() {
  std::atomic_ref(state_of(options_.rank).gpu_calls).store(++gpu_calls_, std::memory_order_release);
  return call_number();
}

void Group::agree(const Signature& signature, std::span<const std::int64_t> words) {
  throw_if_poisoned();
  current_ = signature;
  ++calls_;
  const std::uint64_t number = call_number();
  header_of(options_.rank).set(signature, number, words);
  runner_.barrier(flags_[calls_ % 2], calls_);
  // A peer that reads this rank's post may take the line away, so that is not read back.
  bool are_alike = true;
  for (int rank = 0; rank < options_.size; ++rank) {
    if (rank != options_.rank) are_alike &= header_of(rank).is_of(signature, number);
  }
  if (are_alike) return;
  for (int rank = 1; rank < options_.size; ++rank) {
    if (header_of(rank).matches(header_of(0))) continue;
    give_up(describe_mismatch(header_of(0), name_of(0), header_of(rank), name_of(rank)));
  }
}

std::span<const std::int64_t> Group::words_of(int rank) const {
  return header_of(rank).given_words();
}

std::int64_t Group::least(const Signature& signature, std::int64_t own) {
  agree(signature, {&own, 1});
  for (int rank = 0; rank < options_.size; ++rank) own = std::min(own, words_of(rank).front());
  return own;
}

void Group::leave_call() {
  std::atomic_ref(state_of(options_.rank).calls_left).store(calls_, std::memory_order_release);
}

void Group::check_on(int peer, std::chrono::steady_clock::duration waited) const {
  throw_if_poisoned();
  if (options_.on_wait) options_.on_wait();
  for (int rank = 0; rank < options_.size; ++rank) {
    if (std::atomic_ref(state_of(rank).gpu_calls).load() > gpu_calls_ &&
        std::atomic_ref(*flags_[calls_ % 2][rank]).load() < calls_) {
      give_up(concat("the ranks disagree: rank ", options_.rank, " called ", current_,
                     ", but rank ", rank, " called a collective on a GPU"));
    }
  }
  check_for_losses();
  if (waited >= timeout()) give_up_at_timeout(name_of(arena_.find_straggler(peer)));
}

void Group::check_for_losses() const {
  for (int rank = 0; rank < options_.size; ++rank) {
    // A rank may well end after its part in its last call.
    if (rank != options_.rank && !is_attached(rank) &&
        std::atomic_ref(state_of(rank).calls_left).load() < calls_) {
      give_up_on_lost(name_of(rank));
    }
  }
}

void Group::give_up_on_lost(int name) const {
  give_up(concat(current_.op.data(), ": rank ", name, " has died or left the group"));
}

void Group::give_up_at_timeout(int awaited) const {
  const int stuck = options_.find_stuck ? options_.find_stuck(awaited) : awaited;
  give_up(concat(current_.op.data(), ": rank ", stuck, " did not answer within ", timeout().count(),
                 " ms, the timeout of this call"));
}

void Group::poison(const std::string& reason) const {
  const std::scoped_lock lock(process_mutex());  // Two threads may fail at once.
  std::uint32_t nobody = 0;
  if (reporter().load() != nobody) return;
  auto& room = state_of(options_.rank).reason;
  reason.copy(room, sizeof room - 1);
  reporter().compare_exchange_strong(nobody, options_.rank + 1);
}

const char* Group::failure() const {
  const auto first = static_cast<int>(reporter().load(std::memory_order_acquire));
  return first == 0 ? nullptr : state_of(first - 1).reason;
}

void Group::throw_if_poisoned() const {
  const char* const reason = failure();
  if (reason == nullptr) return;
  has_thrown_ = true;
  fail_group(reason);
}

void Group::give_up(const std::string& reason) const {
  poison(reason);
  throw_if_poisoned();
  __builtin_unreachable();
}

}  // namespace ttnn_ccl::shm
