#include "tests/cpp/support/intercept.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/cpu/arena.hpp"
#include "runtime/shm/segment.hpp"

#ifdef TTNN_CCL_HAS_CUDA
#include "runtime/cuda/launcher.hpp"
#endif

// Declares the library's function as `real_name`, and the one that takes its place as `name`.
#define INTERCEPT(symbol, Result, name, ...)             \
  Result real_##name(__VA_ARGS__) asm("__real_" symbol); \
  Result name(__VA_ARGS__) asm("__wrap_" symbol)

namespace ttnn_ccl::test {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

std::atomic<const kernels::cpu::KernelSet*> chosen_kernels = nullptr;
std::atomic<int> late_rank = -1;
std::atomic<microseconds> stall_length;
std::atomic<bool> stalls_once;

std::atomic<bool> threads_are_processes = false;
std::mutex mappings_mutex;
std::map<ino_t, std::pair<void*, std::size_t>> mappings;

microseconds stall_of(int rank) {
  if (rank != late_rank) return {};
  return stalls_once ? stall_length.exchange({}) : stall_length.load();
}

}  // namespace

void use_kernels(const kernels::cpu::KernelSet* kernels) { chosen_kernels = kernels; }

Delay::Delay(int rank, microseconds length, Times times) {
  stall_length = length;
  stalls_once = times == Times::Once;
  late_rank = rank;
}

Delay::~Delay() { late_rank = -1; }

// NOLINTBEGIN(misc-use-internal-linkage): the linker is what uses them

INTERCEPT(ACTIVE_KERNELS, const kernels::cpu::KernelSet&, active_kernels);
const kernels::cpu::KernelSet& active_kernels() {
  const auto* const chosen = chosen_kernels.load();
  return chosen != nullptr ? *chosen : real_active_kernels();
}

INTERCEPT(ARENA_SIGNAL, void, arena_signal, const cpu::Arena*, std::uint64_t&, int, Range,
          std::uint64_t);
void arena_signal(const cpu::Arena* arena, std::uint64_t& count, int from, Range to,
                  std::uint64_t value) {
  std::this_thread::sleep_for(stall_of(from));
  real_arena_signal(arena, count, from, to, value);
}

INTERCEPT(ARENA_WAIT, bool, arena_wait, const cpu::Arena*, std::uint64_t&, int, int, std::uint64_t,
          milliseconds);
bool arena_wait(const cpu::Arena* arena, std::uint64_t& count, int from, int to,
                std::uint64_t value, milliseconds patience) {
  const bool is_reached = real_arena_wait(arena, count, from, to, value, patience);
  std::this_thread::sleep_for(stall_of(to));
  return is_reached;
}

INTERCEPT(IS_ATTACHED, bool, is_attached, const shm::Segment*, int);
bool is_attached(const shm::Segment* segment, int rank) {
  return threads_are_processes || real_is_attached(segment, rank);
}

INTERCEPT(MMAP, void*, map, void*, std::size_t, int, int, int, off_t);
void* map(void* at, std::size_t bytes, int protection, int flags, int descriptor, off_t offset) {
  const auto map_anew = [&] { return real_map(at, bytes, protection, flags, descriptor, offset); };
  struct stat file{};
  if (!threads_are_processes || fstat(descriptor, &file) != 0) return map_anew();
  const std::scoped_lock lock(mappings_mutex);
  if (!mappings.contains(file.st_ino)) mappings[file.st_ino] = {map_anew(), bytes};
  return mappings[file.st_ino].first;
}

INTERCEPT(MUNMAP, int, unmap, void*, std::size_t);
int unmap(void* at, std::size_t bytes) {
  if (!threads_are_processes) return real_unmap(at, bytes);
  const std::scoped_lock lock(mappings_mutex);
  const auto is_here = [&](const auto& each) { return each.second.first == at; };
  return std::ranges::any_of(mappings, is_here) ? 0 : real_unmap(at, bytes);
}

ThreadsAsProcesses::ThreadsAsProcesses() { threads_are_processes = true; }

ThreadsAsProcesses::~ThreadsAsProcesses() {
  threads_are_processes = false;
  for (const auto& [file, mapping] : mappings) real_unmap(mapping.first, mapping.second);
  mappings.clear();
}

#ifdef TTNN_CCL_HAS_CUDA
using cuda::Launcher;

INTERCEPT(LAUNCHER_LAUNCH, void, launch, Launcher*, std::span<const Stream>,
          const Launcher::Start&);
void launch(Launcher* launcher, std::span<const Stream> streams, const Launcher::Start& start) {
  const auto sleep = [](void* given) {
    const std::unique_ptr<microseconds> length(static_cast<microseconds*>(given));
    std::this_thread::sleep_for(*length);
  };
  real_launch(launcher, streams, [&](int gpu, int first_device, kernels::cuda::Grid grid) {
    if (const auto length = stall_of(first_device); grid.devices == 1 && length.count() > 0) {
      cuda::check(cudaLaunchHostFunc(grid.queue.stream, sleep, new microseconds(length)),
                  "delaying a device");
    }
    start(gpu, first_device, grid);
  });
}
#endif

// NOLINTEND(misc-use-internal-linkage)

}  // namespace ttnn_ccl::test
