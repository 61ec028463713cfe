// One round of a one-shot all-reduce, without semaphores: each rank pushes its data into every
// rank's inbox, and polls its own. A flag beside the data in each 8-byte store says that they have
// come, so no value of the data is special. The flag counts rounds, so nothing needs clearing.
//
// No rank finishes a round before all have begun it, so two inboxes in turn are enough.
#pragma once

#include "kernels/cuda/fused.hpp"
#include "kernels/cuda/step.cuh"

namespace ttnn_ccl::kernels::cuda {

inline constexpr int kParcelsPerThread = kOneShotBytes / kParcelBytes / kRowThreads;

__device__ __forceinline__ void send(Parcel* to, uint2 data, std::uint64_t flag) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(to), "l"(flag << 32 | data.x), "l"(flag << 32 | data.y)
               : "memory");
}

__device__ __forceinline__ Parcel peek(const Parcel* at) {
  Parcel parcel;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(parcel.halves[0]), "=l"(parcel.halves[1])
               : "l"(at)
               : "memory");
  return parcel;
}

__device__ __forceinline__ uint2 load_bytes(const std::byte* from, int count) {
  std::uint64_t word = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) word |= static_cast<std::uint64_t>(from[i]) << 8 * i;
  return bits_as<uint2>(word);
}

/// Reduces `length` bytes from `begin`. Returns false, in all threads, if a wait ran out.
template <class Summed>
__device__ __forceinline__ bool run_one_shot_round(const Lane& lane, std::int64_t begin, int length,
                                                   std::uint64_t round) {
  __shared__ alignas(kPackBytes) uint2 arrived[kOneShotBytes / kParcelBytes];
  const Schedule& schedule = lane.schedule;
  const int pitch = schedule.slot_bytes / kParcelBytes;
  const unsigned words = (length + kParcelBytes - 1) / kParcelBytes;
  // Flags run from 1 to 2^31. They start just short of the wrap, so that every test passes it.
  const std::uint32_t flag = ((round - 64) & 0x7FFFFFFF) + 1;
  Parcel* const inbox = lane.memory(lane.rank).inbox[round % 2];

  // A thread has the same word to send to one peer and to receive from it, a few times over. Its
  // accesses are all under way together, since a trip to memory is most of what a round costs.
  struct Item {
    int peer;  ///< Past the group's end if there is nothing to do.
    int word;
  } items[kParcelsPerThread];
  const auto each_item = [&](const auto& body) {
    TTNN_UNROLL
    for (int i = 0; i < kParcelsPerThread; ++i) {
      if (items[i].peer < lane.size()) body(i, items[i].peer, items[i].word);
    }
  };
  TTNN_UNROLL
  for (unsigned i = 0; i < kParcelsPerThread; ++i) {
    const unsigned item = i * kRowThreads + threadIdx.x;
    items[i] = {static_cast<int>(item / words), static_cast<int>(item % words)};
  }

  const std::byte* const input = lane.self().input + begin;
  uint2 own[kParcelsPerThread];
  if (schedule.access_bytes >= kParcelBytes && length % kParcelBytes == 0) {
    TTNN_UNROLL
    for (int i = 0; i < kParcelsPerThread; ++i)
      own[i] = reinterpret_cast<const uint2*>(input)[items[i].word];
  } else {
    each_item([&](int i, int /*peer*/, int word) {
      own[i] =
          load_bytes(input + word * kParcelBytes, min(length - word * kParcelBytes, kParcelBytes));
    });
  }
  each_item([&](int i, int peer, int word) {
    send(lane.memory(peer).inbox[round % 2] + lane.rank * pitch + word, own[i], flag);
  });
  stall_if_delayed(lane);

  Parcel parcels[kParcelsPerThread];
  int missing = -1;
  const bool in_time = spin_until(lane, missing, [&] {
    each_item([&](int i, int peer, int word) { parcels[i] = peek(inbox + peer * pitch + word); });
    missing = -1;
    each_item([&](int i, int peer, int /*word*/) {
      if (parcels[i].halves[0] >> 32 != flag || parcels[i].halves[1] >> 32 != flag) missing = peer;
    });
    return missing < 0;
  });
  each_item([&](int i, int peer, int word) {
    arrived[peer * pitch + word] = {static_cast<std::uint32_t>(parcels[i].halves[0]),
                                    static_cast<std::uint32_t>(parcels[i].halves[1])};
  });
  if (!__syncthreads_and(in_time)) return false;

  // A flag left from the last time round would pass for a new one.
  if (flag <= 2) {
    for (int i = threadIdx.x; i < kOneShotBytes / kParcelBytes; i += kRowThreads)
      send(inbox + i, {}, 0);
    __threadfence_system();
  }

  const int bytes = min(schedule.access_bytes, length & -length);
  for (int at = threadIdx.x * bytes; at < length; at += kRowThreads * bytes) {
    run_step<Summed>({.arrived = reinterpret_cast<const std::byte*>(arrived) + at,
                      .output = lane.self().output + begin + at,
                      .sources = lane.size(),
                      .destinations = 1,
                      .slot_bytes = schedule.slot_bytes},
                     schedule.reduction, bytes);
  }
  __syncthreads();
  return true;
}

}  // namespace ttnn_ccl::kernels::cuda
