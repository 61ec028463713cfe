#include "runtime/cpu/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <list>

#include "core/error.hpp"
#include "core/shape.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/fork.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::kLineBytes;

constexpr std::int64_t kMinCachedBytes = std::int64_t{64} << 10;  // malloc reuses smaller blocks.
constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
constexpr std::int64_t kCheckAvailableFrom = std::int64_t{256} << 20;
constexpr std::size_t kMaxCachedBlocks = 64;

struct Mapping {
  std::byte* data;
  std::int64_t bytes;
};

/// Eight sizes to each power of two, so that shapes that change a little still hit the cache.
std::int64_t size_class(std::int64_t bytes) {
  const auto step = std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8;
  return round_up(bytes, static_cast<std::int64_t>(step));
}

/// Linux grants more than it has and kills the process on first touch, so ask beforehand.
bool is_available(std::int64_t bytes) {
  if (bytes < kCheckAvailableFrom) return true;
  std::ifstream meminfo("/proc/meminfo");
  std::int64_t available = 0;
  std::string field;
  for (std::int64_t kib = 0; meminfo >> field >> kib;) {
    if (field == "MemAvailable:" || field == "SwapFree:") available += kib << 10;
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return available == 0 || bytes <= available;
}

std::byte* map_pages(std::int64_t bytes) {
  if (!is_available(bytes)) return nullptr;
  const std::int64_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;

  const std::int64_t head = -reinterpret_cast<std::intptr_t>(start) & (kHugePage - 1);
  if (head > 0) munmap(start, head);
  munmap(start + head + bytes, slack - head);
  madvise(start + head, bytes, MADV_HUGEPAGE);
  return start + head;
}

class Cache {
 public:
  std::byte* take(std::int64_t bytes) {
    const std::scoped_lock lock(process_mutex());
    const auto found = std::ranges::find(idle_, bytes, &Mapping::bytes);
    if (found == idle_.end()) return nullptr;
    std::byte* data = found->data;
    idle_bytes_ -= bytes;
    idle_.erase(found);
    return data;
  }

  void give(Mapping mapping) {
    if (mapping.bytes > capacity_) {
      munmap(mapping.data, mapping.bytes);
      return;
    }
    {
      const std::scoped_lock lock(process_mutex());
      idle_.push_front(mapping);
      idle_bytes_ += mapping.bytes;
    }
    shrink_to(capacity_);
  }

  /// Returns the bytes that it has given back.
  std::int64_t shrink_to(std::int64_t bytes) {
    std::list<Mapping> evicted;
    {
      const std::scoped_lock lock(process_mutex());
      while (idle_bytes_ > bytes || idle_.size() > kMaxCachedBlocks) {
        idle_bytes_ -= idle_.back().bytes;
        evicted.splice(evicted.end(), idle_, std::prev(idle_.end()));
      }
    }
    std::int64_t released = 0;
    for (const Mapping& mapping : evicted) {
      munmap(mapping.data, mapping.bytes);
      released += mapping.bytes;
    }
    return released;
  }

 private:
  std::list<Mapping> idle_;  // Most recently freed first.
  std::int64_t idle_bytes_ = 0;
  std::int64_t capacity_ = std::min<std::int64_t>(
      sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4, std::int64_t{8} << 30);
};

Cache& cache() {
  static auto* const instance = new Cache;  // Never destroyed: tensors may outlive statics.
  return *instance;
}

[[noreturn]] void fail_to_allocate(std::int64_t bytes) {
  fail<OutOfMemoryError>("out of memory: cannot allocate ", bytes, " bytes on the CPU");
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::int64_t bytes) {
  if (bytes < kMinCachedBytes) {
    // Aligned by hand, as glibc's aligned_alloc skips its fast path.
    void* block = std::malloc(bytes + kLineBytes);
    if (block == nullptr) fail_to_allocate(bytes);
    const auto skip = -reinterpret_cast<std::intptr_t>(block) & (kLineBytes - 1);
    return {static_cast<std::byte*>(block) + skip, [block](std::byte*) { std::free(block); }};
  }
  const std::int64_t rounded = round_up(size_class(bytes), sysconf(_SC_PAGESIZE));
  std::byte* data = cache().take(rounded);
  if (data == nullptr) data = map_pages(rounded);
  if (data == nullptr) {
    release_cached_memory();
    data = map_pages(rounded);
  }
  if (data == nullptr) fail_to_allocate(bytes);
  return {data, [rounded](std::byte* freed) { cache().give({freed, rounded}); }};
}

std::int64_t shard_pitch(std::int64_t bytes) {
  // Kernels walk all shards in step. At a round pitch they would compete for the same cache sets.
  constexpr std::int64_t kStagger = 9 * kLineBytes;
  const std::int64_t pitch = round_up(bytes, kLineBytes);
  return pitch >= 8192 && pitch % 1024 == 0 ? pitch + kStagger : pitch;
}

std::int64_t release_cached_memory() { return cache().shrink_to(0); }

}  // namespace ttnn_ccl::cpu
