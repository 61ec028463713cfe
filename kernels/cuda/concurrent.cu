// The collectives, concurrent: lanes take turns at the pieces of a call.
#include "kernels/cuda/grid.cuh"
#include "kernels/cuda/interpreter.cuh"
#include "kernels/cuda/one_shot.cuh"

namespace ttnn_ccl::kernels::cuda {
namespace {

template <int kCapacity>
__global__ void __launch_bounds__(kRowThreads, 2)
    run_program(const __grid_constant__ ConcurrentCall<kCapacity> call) {
  const Schedule& schedule = call.schedule;
  const Lane lane(schedule, call.members);
  // The batch, in this group's numbering of chunks.
  const int first = static_cast<int>(call.batch.begin) - lane.group * schedule.chunks_per_group;
  const int end = min(first + static_cast<int>(call.batch.size()), schedule.chunks_per_group);
  std::int64_t longest = 0;
  for (int i = max(first, 0); i < end; ++i) {
    if (call.chunks[i - first].count > longest) longest = call.chunks[i - first].count;
  }
  await_previous_kernel();
  stall_if_delayed(lane);

  Rounds rounds(lane);
  const std::int64_t piece_bytes = schedule.piece_bytes;
  for (auto begin = blockIdx.x * piece_bytes; begin < longest; begin += gridDim.x * piece_bytes) {
    const auto length = static_cast<int>(min(piece_bytes, longest - begin));
    const bool in_time =
        schedule.one_shot ? run_one_shot_round<AnyReduction>(lane, begin, length, rounds.take())
                          : run_round<AnyReduction>(
                                lane, {call.chunks, first, end, begin, 0, length}, rounds.take());
    if (!in_time) return;
  }
}

}  // namespace

template <int kCapacity>
cudaError_t launch(const ConcurrentCall<kCapacity>& call, const Grid& grid) {
  return launch_on(run_program<kCapacity>, call, grid);
}

template cudaError_t launch(const ConcurrentCall<kSmallMesh>&, const Grid&);
template cudaError_t launch(const ConcurrentCall<kLargeMesh>&, const Grid&);

cudaError_t limit_to_collective_occupancy(int& blocks) {
  return limit_to_occupancy(blocks, run_program<kSmallMesh>, run_program<kLargeMesh>);
}

}  // namespace ttnn_ccl::kernels::cuda
