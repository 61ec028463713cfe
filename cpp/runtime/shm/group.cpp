#include "runtime/shm/group.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/error.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/fork.hpp"

namespace ttnn_ccl::shm {

using kernels::cpu::kLineBytes;

/// Each rank has room for its own reason, so that one which dies while writing holds nobody up.
struct Group::Failure {
  std::uint32_t reporter;  // The rank whose reason counts, plus one.
};

struct Group::Seat {
  struct alignas(kLineBytes) Notice {
    Signature signature;
    std::uint64_t call;
    std::int64_t word_count;
    std::int64_t words[kMaxWords];
  };

  Notice notices[2];  // In turn: a rank may come to the next meeting while others read this one.
  alignas(kLineBytes) std::uint64_t meetings_left;
  char reason[1024];
};

/// The GPUs' pages, the failure, the seats, the arena.
struct Group::Layout {
  static constexpr std::int64_t kGpuBytes = std::int64_t{64} << 10;  // The largest kind of page.
  static constexpr std::int64_t kSeats = kGpuBytes + kLineBytes;
  static_assert(kMaxDevices * kLineBytes <= kGpuBytes);

  static std::int64_t arena_offset(int size) {
    return kSeats + size * static_cast<std::int64_t>(sizeof(Seat));
  }

  /// Direct programs have a slot for each rank. Pieces this short stay in the cores' caches.
  static cpu::Arena::Layout arena(int size) {
    constexpr std::int64_t kPieceBytes = std::int64_t{128} << 10;
    return {.ranks = size, .set_bytes = std::min(size, 32) * kPieceBytes};
  }
};

std::int64_t Group::segment_bytes(int size) {
  if (size < 1 || size > kMaxDevices) {
    fail("a group of ", size, " processes is out of range; use 1 to ", kMaxDevices);
  }
  return Layout::arena_offset(size) + Layout::arena(size).bytes();
}

Group::Group(int descriptor, GroupOptions options)
    : options_(std::move(options)),
      segment_(descriptor, segment_bytes(options_.size), options_.rank),
      arena_(segment_.data() + Layout::arena_offset(options_.size), Layout::arena(options_.size),
             options_.cores),
      runner_(arena_, options_.rank, {[this](int peer, auto waited) { check_on(peer, waited); }}) {}

std::span<std::byte> Group::gpu_pages() const { return {segment_.data(), Layout::kGpuBytes}; }

Group::Failure& Group::failure() const {
  return *reinterpret_cast<Failure*>(segment_.data() + Layout::kGpuBytes);
}

Group::Seat& Group::seat(int rank) const {
  return reinterpret_cast<Seat*>(segment_.data() + Layout::kSeats)[rank];
}

void Group::meet(const Signature& signature, std::span<const std::int64_t> words) {
  throw_if_poisoned();
  current_ = signature;
  const auto turn = ++meetings_ % 2;
  Seat::Notice& own = seat(options_.rank).notices[turn];
  own.signature = signature;
  own.call = ++calls_ + skipped_;
  own.word_count = std::ssize(words);
  std::ranges::copy(words, own.words);
  runner_.barrier();

  // Against rank 0, so that all ranks find the same fault.
  const Seat::Notice& first = seat(0).notices[turn];
  for (int rank = 1; rank < options_.size; ++rank) {
    const Seat::Notice& other = seat(rank).notices[turn];
    if (other.signature == first.signature && other.call == first.call) continue;
    const std::string ours = concat(first.signature);
    const std::string theirs = concat(other.signature);
    const char* detail = "";
    if (ours == theirs) detail = " with other shapes, sizes or options";
    if (other.call != first.call)
      detail = "; an earlier call was refused on only some of the ranks";
    give_up(concat("the ranks disagree: rank 0 called ", ours, ", but rank ", rank, " called ",
                   theirs, detail));
  }
}

std::span<const std::int64_t> Group::words_of(int rank) const {
  const Seat::Notice& notice = seat(rank).notices[meetings_ % 2];
  return {notice.words, static_cast<std::size_t>(notice.word_count)};
}

void Group::leave_call() {
  std::atomic_ref(seat(options_.rank).meetings_left).store(meetings_, std::memory_order_release);
}

void Group::check_on(int peer, std::chrono::steady_clock::duration waited) const {
  throw_if_poisoned();
  if (options_.on_wait) options_.on_wait();
  for (int rank = 0; rank < options_.size; ++rank) {
    // A rank may well end after its part in its last call.
    if (rank == options_.rank || is_attached(rank) ||
        std::atomic_ref(seat(rank).meetings_left).load() >= meetings_) {
      continue;
    }
    give_up(concat(current_.op.data(), ": rank ", rank, " has died or left the group"));
  }
  if (waited < options_.timeout) return;
  give_up(concat(current_.op.data(), ": rank ", arena_.find_straggler(peer),
                 " did not answer within ", options_.timeout.count(), " ms"));
}

void Group::poison(const std::string& reason) const {
  const std::atomic_ref reporter(failure().reporter);
  const std::scoped_lock lock(process_mutex());  // Two threads may fail at once.
  std::uint32_t nobody = 0;
  if (reporter.load() != nobody) return;
  auto& room = seat(options_.rank).reason;
  reason.copy(room, sizeof room - 1);
  reporter.compare_exchange_strong(nobody, options_.rank + 1);
}

bool Group::is_poisoned() const { return std::atomic_ref(failure().reporter).load() != 0; }

void Group::throw_if_poisoned() const {
  const auto reporter =
      static_cast<int>(std::atomic_ref(failure().reporter).load(std::memory_order_acquire));
  if (reporter == 0) return;
  fail<CommunicationError>(seat(reporter - 1).reason, ". The group cannot be used any more");
}

void Group::give_up(const std::string& reason) const {
  poison(reason);
  throw_if_poisoned();
  __builtin_unreachable();
}

}  // namespace ttnn_ccl::shm
