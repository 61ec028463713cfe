// One block's place in a concurrent call, and its bounded waits.
#pragma once

#include "kernels/common/atomics.hpp"
#include "kernels/cuda/concurrent.hpp"

namespace ttnn_ccl::kernels::cuda {

struct Lane {
  const Schedule& schedule;
  const Member* members;  ///< Of this device's group.
  int group;
  int rank;

  __device__ Lane(const Schedule& call, const Member* all) : schedule(call) {
    const Groups& groups = call.groups;
    group = groups.group_of(device());
    rank = groups.rank_of(device());
    members = all + group * groups.size;
  }

  __device__ int device() const { return schedule.first_device + blockIdx.y; }
  __device__ int size() const { return schedule.groups.size; }
  __device__ const Member& self() const { return members[rank]; }
  __device__ LaneMemory& memory(int of_rank) const { return members[of_rank].lanes[blockIdx.x]; }
  /// The first of the two sets.
  __device__ std::byte* slots(int of_rank) const {
    return reinterpret_cast<std::byte*>(members[of_rank].lanes + schedule.max_lanes) +
           blockIdx.x * 2 * schedule.slot_set_bytes;
  }
};

__device__ inline std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// To blame for a wait within a device, which only another block's wait for a peer can hold up.
inline constexpr int kNobody = -1;

/// Spins until `ready()`, which may change the `peer` to blame. Returns false at the timeout, or
/// soon after any other block's.
template <class Ready>
__device__ __forceinline__ bool spin_until(const Lane& lane, const int& peer, const Ready& ready) {
  constexpr unsigned kSpinsPerLook = 1024;
  constexpr std::uint64_t kNanosecondsPerLookAtHost = 5'000'000;
  std::uint64_t start = 0;
  std::uint64_t next_look = kNanosecondsPerLookAtHost;
  for (unsigned spins = 1; !ready(); ++spins) {
    if (spins % kSpinsPerLook != 0) continue;
    if (start == 0) start = nanoseconds();
    const std::uint64_t waited = nanoseconds() - start;
    if (waited < next_look) continue;
    next_look = waited + kNanosecondsPerLookAtHost;

    volatile Status& status = *lane.schedule.status;
    if (waited < lane.schedule.timeout_ns && status.failed == 0) continue;
    // The late device finds its peers gone in the end, but must not blame them.
    if (peer != kNobody && (status.failed == 0 || waited >= lane.schedule.timeout_ns / 2)) {
      status.awaited[lane.device()] = lane.schedule.groups.device(lane.group, peer) + 1;
    }
    for (int rank = 0; rank < lane.size(); ++rank) {
      atomic_store<MemoryOrder::Relaxed>(lane.memory(rank).abandoned, 1);
    }
    __threadfence_system();
    status.failed = 1;
    return false;
  }
  return true;
}

/// Whether a zero-copy call must not begin, in all threads. Peers that gave up leave their signals
/// behind, but their inputs and outputs may hold other tensors by now.
__device__ inline bool peers_have_left(const Lane& lane) {
  if (!lane.schedule.zero_copy) return false;
  return __syncthreads_or(atomic_load<MemoryOrder::Relaxed>(lane.memory(lane.rank).abandoned));
}

// A semaphore is no wider in scope than the peers are far.
__device__ inline void raise(const Lane& lane, std::uint64_t& semaphore, std::uint64_t count) {
  lane.schedule.several_launches ? atomic_store<MemoryOrder::Release>(semaphore, count)
                                 : atomic_store<MemoryOrder::Release, Scope::Gpu>(semaphore, count);
}

__device__ inline std::uint64_t count_of(const Lane& lane, std::uint64_t& semaphore) {
  return lane.schedule.several_launches ? atomic_load<MemoryOrder::Acquire>(semaphore)
                                        : atomic_load<MemoryOrder::Acquire, Scope::Gpu>(semaphore);
}

}  // namespace ttnn_ccl::kernels::cuda
