// One round of a one-shot all-reduce, without semaphores: each rank pushes its data into every
// rank's inbox, and polls its own. A flag beside the data in each 8-byte store says that they have
// come, so no value of the data is special. The flag counts rounds, so nothing needs clearing.
//
// No rank finishes a round before all have begun it, so two inboxes in turn are enough.
#pragma once

#include "kernels/cuda/lane.cuh"
#include "kernels/cuda/step.cuh"

namespace ttnn_ccl::kernels::cuda {

inline constexpr int kPacketsPerThread = kOneShotBytes / kPacketBytes / kLaneThreads;

__device__ __forceinline__ void send(Packet* to, uint2 data, std::uint64_t flag) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(to), "l"(flag << 32 | data.x), "l"(flag << 32 | data.y)
               : "memory");
}

__device__ __forceinline__ Packet peek(const Packet* at) {
  Packet packet;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(packet.halves[0]), "=l"(packet.halves[1])
               : "l"(at)
               : "memory");
  return packet;
}

__device__ __forceinline__ uint2 load_bytes(const std::byte* from, int count) {
  std::uint64_t word = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) word |= static_cast<std::uint64_t>(from[i]) << 8 * i;
  return bits_as<uint2>(word);
}

/// The data of one round from all ranks, without the flags.
__device__ __forceinline__ std::byte* arrived_bytes() {
  __shared__ alignas(kPackBytes) std::byte bytes[kOneShotBytes];
  return bytes;
}

/// Writes the operands of the one step that reduces what has arrived.
__device__ __forceinline__ void list_one_shot_operands(const Lane& lane, Operand* operands) {
  const int rank = threadIdx.x;
  if (rank < lane.size()) {
    operands[rank] = {arrived_bytes() + rank * lane.schedule.slot_bytes,
                      {.buffer = Buffer::Staging}};
  } else if (rank == lane.size()) {
    operands[rank] = {lane.self().output, {.buffer = Buffer::Output}};
  }
}

template <class Loops>
__device__ __forceinline__ void reduce_arrived(const Lane& lane, const Operand* operands,
                                               std::int64_t begin, int length) {
  const Schedule& schedule = lane.schedule;
  if constexpr (!Loops::kTakesAny) {
    using Format = typename Loops::Format;
    const int divisor = Loops::kHasHopsAndMeans ? schedule.reduction.divisor : 1;
    if (schedule.access_bytes == kPackBytes && length % kPackBytes == 0 && lane.size() > 1 &&
        has_pack_loop<Loops>(lane.size(), divisor)) {
      static_assert(kOneShotBytes / 2 <= kLaneThreads * kPackBytes);
      const int at = threadIdx.x * kPackBytes;
      if (at >= length) return;
      const auto sum = scaled_sum<kBundle>(divisor, [&](int rank) {
        const std::byte* const from = arrived_bytes() + rank * schedule.slot_bytes + at;
        return widen<Format>(rank < lane.size() ? load_raw(from, kPackBytes)
                                                : negative_zeros<Format>());
      });
      return store_raw(lane.self().output + begin + at, narrow<Format>(sum), kPackBytes);
    }
  }
  const Window whole = Window::dense(begin, length);
  run_general_loop<Loops>({.operands = operands,
                           .sources = lane.size(),
                           .destinations = 1,
                           .input = whole,
                           .output = whole,
                           .thread = static_cast<int>(threadIdx.x),
                           .threads = kLaneThreads},
                          {0, length, schedule.access_bytes}, schedule.reduction);
}

/// Reduces `length` bytes from `begin`. Returns false, in all threads, if a wait ran out.
template <class Loops>
__device__ __forceinline__ bool run_one_shot_round(const Lane& lane, const Operand* operands,
                                                   std::int64_t begin, int length,
                                                   std::uint64_t round) {
  auto* const arrived = reinterpret_cast<uint2*>(arrived_bytes());
  const Schedule& schedule = lane.schedule;
  const int pitch = schedule.slot_bytes / kPacketBytes;
  const unsigned words = (length + kPacketBytes - 1) / kPacketBytes;
  // Flags run from 1 to 2^31. They start just short of the wrap, so that every test passes it.
  const std::uint32_t flag = ((round - 64) & 0x7FFFFFFF) + 1;
  Packet* const inbox = lane.memory(lane.rank).inbox[round % 2];

  // A thread has the same word to send to one peer and to receive from it, a few times over. Its
  // accesses are all under way together, since a trip to memory is most of what a round costs.
  struct Item {
    int peer;  ///< Past the group's end if there is nothing to do.
    int word;
  } items[kPacketsPerThread];
  const auto each_item = [&](const auto& body) {
    TTNN_UNROLL
    for (int i = 0; i < kPacketsPerThread; ++i) {
      if (items[i].peer < lane.size()) body(i, items[i].peer, items[i].word);
    }
  };
  TTNN_UNROLL
  for (unsigned i = 0; i < kPacketsPerThread; ++i) {
    const unsigned item = i * kLaneThreads + threadIdx.x;
    items[i] = {static_cast<int>(item / words), static_cast<int>(item % words)};
  }

  const std::byte* const input = lane.self().input + begin;
  uint2 own[kPacketsPerThread];
  if (schedule.access_bytes >= kPacketBytes && length % kPacketBytes == 0) {
    TTNN_UNROLL
    for (int i = 0; i < kPacketsPerThread; ++i)
      own[i] = reinterpret_cast<const uint2*>(input)[items[i].word];
  } else {
    each_item([&](int i, int /*peer*/, int word) {
      own[i] =
          load_bytes(input + word * kPacketBytes, min(length - word * kPacketBytes, kPacketBytes));
    });
  }
  each_item([&](int i, int peer, int word) {
    send(lane.memory(peer).inbox[round % 2] + lane.rank * pitch + word, own[i], flag);
  });

  Packet packets[kPacketsPerThread];
  int missing = -1;
  const bool in_time = spin_until(lane, missing, [&] {
    each_item([&](int i, int peer, int word) { packets[i] = peek(inbox + peer * pitch + word); });
    missing = -1;
    each_item([&](int i, int peer, int /*word*/) {
      if (packets[i].halves[0] >> 32 != flag || packets[i].halves[1] >> 32 != flag) missing = peer;
    });
    return missing < 0;
  });
  each_item([&](int i, int peer, int word) {
    arrived[peer * pitch + word] = {static_cast<std::uint32_t>(packets[i].halves[0]),
                                    static_cast<std::uint32_t>(packets[i].halves[1])};
  });
  if (!__syncthreads_and(in_time)) return false;

  // A flag left from the last time round would pass for a new one.
  if (flag <= 2) {
    for (int i = threadIdx.x; i < kOneShotBytes / kPacketBytes; i += kLaneThreads)
      send(inbox + i, {}, 0);
    __threadfence_system();
  }

  reduce_arrived<Loops>(lane, operands, begin, length);
  __syncthreads();
  return true;
}

}  // namespace ttnn_ccl::kernels::cuda
