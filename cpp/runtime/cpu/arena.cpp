#include "runtime/cpu/arena.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "kernels/common/atomics.hpp"
#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::atomic_load;
using kernels::atomic_store;
using kernels::cpu::kLineBytes;
using enum kernels::MemoryOrder;

constexpr std::uint32_t kAwake = 0;  // Otherwise a doorbell holds the awaited rank plus one.

/// A line each, so that signallers do not disturb each other, unless that would take megabytes.
std::int64_t semaphore_pitch(int ranks) { return ranks <= 32 ? kLineBytes : sizeof(std::uint64_t); }

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// For about as long as a few sleeps and wake-ups would take. The yields let a peer run that the
/// scheduler has put on this same core.
template <class Ready>
bool spin_until(const Ready& ready) {
  constexpr int kSpinsPerYield = 256;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int spin = 0; spin < kSpinsPerYield; ++spin, relax()) {
      if (ready()) return true;
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + std::chrono::microseconds(500);
    if (now > *deadline) return false;
    sched_yield();
  }
}

}  // namespace

std::int64_t Arena::Layout::control_bytes() const {
  return round_up(kLineBytes * ranks + semaphore_pitch(ranks) * lanes * ranks * ranks, kLineBytes);
}

// With more ranks than cores, spinning would only keep the awaited peer from running.
Arena::Arena(std::byte* memory, const Layout& layout, int cores)
    : memory_(memory),
      layout_(layout),
      spins_(layout.ranks <= (cores > 0 ? cores : usable_cores())) {}

std::byte* Arena::slots(int rank, int lane, std::uint64_t round) const {
  const int set = (rank * layout_.lanes + lane) * 2 + static_cast<int>(round % 2);
  return memory_ + layout_.control_bytes() + set * layout_.set_bytes;
}

std::uint32_t& Arena::doorbell(int rank) const {
  return *reinterpret_cast<std::uint32_t*>(memory_ + rank * kLineBytes);
}

std::uint64_t& Arena::semaphore(int lane, int from, int to) const {
  const int index = (lane * layout_.ranks + to) * layout_.ranks + from;
  return *reinterpret_cast<std::uint64_t*>(memory_ + layout_.ranks * kLineBytes +
                                           index * semaphore_pitch(layout_.ranks));
}

// Each side writes its own word and then reads the other's, in one total order. So either the
// waiter sees the signal, or the signaller sees the sleeper.
void Arena::signal(std::uint64_t& count, int from, Range to, std::uint64_t value) const {
  atomic_store<Sequential>(count, value);
  for (auto rank = static_cast<int>(to.begin); rank < to.end; ++rank) {
    const std::atomic_ref bell(doorbell(rank));
    std::uint32_t awaited = from + 1;
    if (bell.load() == awaited && bell.compare_exchange_strong(awaited, kAwake)) {
      syscall(SYS_futex, &doorbell(rank), FUTEX_WAKE, 1, nullptr, nullptr, 0);
    }
  }
}

bool Arena::wait(std::uint64_t& count, int from, int to, std::uint64_t value,
                 std::chrono::milliseconds patience) const {
  const auto has_come = [&] { return atomic_load<Sequential>(count) >= value; };
  if (has_come() || (spins_ && spin_until(has_come))) return true;
  atomic_store<Sequential>(doorbell(to), from + 1);
  if (!has_come()) {
    const timespec limit{patience.count() / 1000, patience.count() % 1000 * 1'000'000};
    syscall(SYS_futex, &doorbell(to), FUTEX_WAIT, from + 1, &limit, nullptr, 0);
  }
  if (!has_come()) return false;
  atomic_store<Relaxed>(doorbell(to), kAwake);
  return true;
}

int Arena::find_straggler(int rank) const {
  for (int hops = 0; hops < layout_.ranks; ++hops) {
    const std::uint32_t awaited = atomic_load<Sequential>(doorbell(rank));
    if (awaited == kAwake) break;
    rank = static_cast<int>(awaited) - 1;
  }
  return rank;
}

}  // namespace ttnn_ccl::cpu
