// One round of a verified program, by one block, with semaphores between the stages.
#pragma once

#include "kernels/cuda/step.cuh"

namespace ttnn_ccl::kernels::cuda {

/// The bytes of each chunk that a round moves.
struct Piece {
  /// Null if the chunks are just consecutive slices of [begin, end), in both input and output.
  const Chunk* chunks;
  int first_chunk;  ///< The index of chunks[0].
  int end_chunk;
  std::int64_t begin;
  std::int64_t end;
  int length;
};

/// The verifier has shown that the steps of a stage are independent, so the warps share them out.
template <class Summed>
__device__ __forceinline__ void run_stage(const Lane& lane, const FlatStep* steps, int step_count,
                                          const Piece& piece, int slot_set) {
  constexpr int kTileBytes = 32 * kPackBytes;
  const Schedule& schedule = lane.schedule;
  const int tiles = (piece.length + kTileBytes - 1) / kTileBytes;
  for (int item = threadIdx.x / 32; item < step_count * tiles; item += blockDim.x / 32) {
    const FlatStep step = steps[item / tiles];
    const int tile_start = item % tiles * kTileBytes;
    if (step.chunk < piece.first_chunk || step.chunk >= piece.end_chunk) continue;
    const Chunk* chunk = piece.chunks ? piece.chunks + (step.chunk - piece.first_chunk) : nullptr;
    const std::int64_t begin = piece.begin + (chunk ? 0 : std::int64_t{step.chunk} * piece.length);
    const std::int64_t left = (chunk ? chunk->count : piece.end) - begin - tile_start;
    if (left <= 0) continue;
    const int tile_bytes =
        min(left < kTileBytes ? static_cast<int>(left) : kTileBytes, piece.length - tile_start);
    const int bytes = min(schedule.access_bytes, tile_bytes & -tile_bytes);
    for (int offset = threadIdx.x % 32 * bytes; offset < tile_bytes; offset += 32 * bytes) {
      const std::int64_t at = begin + tile_start + offset;
      run_step<Summed>({.members = lane.members,
                        .operands = schedule.program.operands + step.first_operand,
                        .arrived = nullptr,
                        .input = lane.self().input + (chunk ? locate(chunk->input, at) : at),
                        .output = lane.self().output + (chunk ? locate(chunk->output, at) : at),
                        .sources = step.sources,
                        .destinations = step.destinations,
                        .slot_set = slot_set,
                        .slot_bytes = schedule.slot_bytes,
                        .in_slot = tile_start + offset,
                        .widening = schedule.widening},
                       schedule.reduction, bytes);
    }
  }
}

/// Returns false, in all threads, if a wait ran out.
template <class Summed>
__device__ __forceinline__ bool run_round(const Lane& lane, const Piece& piece,
                                          std::uint64_t round) {
  const FlatProgram& program = lane.schedule.program;
  const FlatStep* const end = program.steps + program.first_steps[lane.rank + 1];
  for (const FlatStep* next = program.steps + program.first_steps[lane.rank]; next != end;) {
    const FlatStep step = *next;
    if (step.kind == Step::Kind::Reduce) {
      run_stage<Summed>(lane, next, step.stage_steps, piece, round % 2);
      next += step.stage_steps;
      continue;
    }
    ++next;
    const bool has_peer = threadIdx.x < step.sources;
    const FlatOperand peer = program.operands[step.first_operand + (has_peer ? threadIdx.x : 0)];
    const std::uint64_t count = round << 16 | peer.index;
    if (step.kind == Step::Kind::Signal) {
      __syncthreads();  // So that one thread's release covers the whole block's writes.
      if (has_peer) raise(lane, lane.memory(peer.rank).semaphores[lane.rank], count);
      continue;
    }
    const auto raised = [&] {
      return count_of(lane, lane.memory(lane.rank).semaphores[peer.rank]) >= count;
    };
    if (!__syncthreads_and(!has_peer || spin_until(lane, peer.rank, raised))) return false;
    stall_if_delayed(lane);
  }
  return true;
}

}  // namespace ttnn_ccl::kernels::cuda
