// One round of a verified program, by one block, with semaphores between the stages.
#pragma once

#include "kernels/cuda/lane.cuh"
#include "kernels/cuda/step.cuh"

namespace ttnn_ccl::kernels::cuda {

/// The page of its program that a block is on. Tables in global memory would cost trips to L2 in
/// every stage, since each wait empties L1.
struct LoadedPage {
  int step_count;
  FlatStep steps[kPageSteps];
  Operand operands[kPageOperands];
};

__device__ __forceinline__ bool has_peers_tensors_in_headers(const Schedule& schedule) {
  return schedule.zero_copy && schedule.exchange.ranks > 0;
}

__device__ __forceinline__ std::byte* address_of(const Lane& lane, FlatOperand operand,
                                                 std::uint32_t exchange) {
  const Member& owner = lane.members[operand.rank];
  const auto shifted = [&](std::byte* shard, HeaderWord offset) {
    if (!has_peers_tensors_in_headers(lane.schedule)) return shard;
    return shard + distance_to(lane.schedule.exchange, operand.rank, exchange, offset);
  };
  if (operand.buffer == Buffer::Input) return shifted(owner.input, kInputOffset);
  if (operand.buffer == Buffer::Output) return shifted(owner.output, kOutputOffset);
  const int slots_before = operand.index + operand.partials_before * (lane.schedule.widening - 1);
  return lane.slots(operand.rank) + slots_before * lane.schedule.slot_bytes;
}

__device__ __forceinline__ void load_page(const Lane& lane, int index, std::uint32_t exchange,
                                          LoadedPage& loaded) {
  static_assert(kPageOperands <= kLaneThreads && kPageSteps <= kLaneThreads);
  const FlatProgram& program = lane.schedule.program;
  const Page& page = program.pages[lane.rank * program.pages_per_rank + index];
  if (threadIdx.x == 0) loaded.step_count = page.step_count;
  if (threadIdx.x < program.most_steps) loaded.steps[threadIdx.x] = page.steps[threadIdx.x];
  if (threadIdx.x < program.most_operands) {
    const FlatOperand operand = page.operands[threadIdx.x];
    loaded.operands[threadIdx.x] = {address_of(lane, operand, exchange), operand};
  }
  __syncthreads();
}

/// The bytes of each chunk that a round moves: `length` from `begin`, from `begin + stride`, and so
/// on up to `end`. Slots hold just one such piece.
struct Pieces {
  std::int64_t begin;
  std::int64_t end;
  int length;
  int stride;
};

/// The verifier has shown that the steps of a stage are independent, so teams of warps share them
/// out. `chunk_at(index)` gives a chunk, measured in bytes.
template <class Loops, class ChunkAt>
__device__ __forceinline__ void run_stage(const Schedule& schedule, const LoadedPage& page,
                                          int first, int step_count, const ChunkAt& chunk_at,
                                          const Pieces& pieces, int slot_set) {
  const int team_threads = max(kLaneThreads >> (32 - __clz(step_count - 1)), kWarpThreads);
  const int team_shift = __ffs(team_threads) - 1;
  for (int i = threadIdx.x >> team_shift; i < step_count; i += kLaneThreads >> team_shift) {
    for (std::int64_t begin = pieces.begin; begin < pieces.end; begin += pieces.stride) {
      const FlatStep step = page.steps[first + i];
      const Chunk chunk = chunk_at(step.chunk);
      if (begin >= chunk.count) break;
      const Transfer transfer{.operands = page.operands + step.first_operand,
                              .sources = step.sources,
                              .destinations = step.destinations,
                              .input = chunk.input,
                              .output = chunk.output,
                              .begin = begin,
                              .slot_set_offset = slot_set * schedule.slot_set_bytes,
                              .slot_bytes = schedule.slot_bytes,
                              .thread = static_cast<int>(threadIdx.x) & (team_threads - 1),
                              .threads = team_threads};
      const auto length = static_cast<int>(min(chunk.count - begin, std::int64_t{pieces.length}));
      run_step<Loops>(transfer, length, schedule, step.has_partials);
    }
  }
}

/// Returns false, in all threads, if a wait ran out.
__device__ __forceinline__ bool run_semaphores(const Lane& lane, const LoadedPage& page,
                                               const FlatStep& step, std::uint64_t round) {
  const bool has_peer = threadIdx.x < step.sources;
  const FlatOperand peer = page.operands[step.first_operand + (has_peer ? threadIdx.x : 0)].flat;
  const std::uint64_t count = round << 16 | peer.index;
  if (step.kind == StepKind::Signal) {
    __syncthreads();  // So that one thread's release covers the whole block's reads and writes.
    if (has_peer) raise(lane, lane.memory(peer.rank).semaphores[lane.rank], count);
    return true;
  }
  const auto raised = [&] {
    return count_of(lane, lane.memory(lane.rank).semaphores[peer.rank]) >= count;
  };
  return __syncthreads_and(!has_peer || spin_until(lane, peer.rank, raised));
}

/// The steps that a round leaves out.
struct Skips {
  bool handshake = false;     ///< If an earlier round of the call has shown that all have begun.
  bool final_copies = false;  ///< If the caller reads those slots itself.
};

/// A program of one page must be in `page` already. Returns false, in all threads, if the call has
/// failed.
template <class Loops, class ChunkAt>
__device__ __forceinline__ bool run_round(const Lane& lane, Agreement& agreement, LoadedPage& page,
                                          const ChunkAt& chunk_at, const Pieces& pieces,
                                          std::uint64_t round, Skips skips = {}) {
  const FlatProgram& program = lane.schedule.program;
  // Between processes, the headers stand for the handshake.
  const bool have_all_begun = skips.handshake || lane.schedule.exchange.ranks > 0;
  int next = have_all_begun ? program.handshake_steps : 0;
  for (int index = 0; index < program.pages_per_rank; ++index, next = 0) {
    if (program.pages_per_rank > 1) {
      __syncthreads();
      load_page(lane, index, agreement.exchange(), page);
    }
    while (next < page.step_count - (skips.final_copies ? program.final_copies : 0)) {
      const FlatStep step = page.steps[next];
      if (step.needs_agreement && !agreement.reach(lane)) return false;
      if (step.kind == StepKind::Reduce) {
        run_stage<Loops>(lane.schedule, page, next, step.stage_steps, chunk_at, pieces, round % 2);
        next += step.stage_steps;
      } else {
        if (!run_semaphores(lane, page, step, round)) return false;
        ++next;
      }
    }
  }
  return true;
}

}  // namespace ttnn_ccl::kernels::cuda
