// What the concurrent kernels share: counting rounds, and being launched.
#pragma once

#include <algorithm>

#include "kernels/cuda/lane.cuh"
#include "kernels/cuda/launch.cuh"

namespace ttnn_ccl::kernels::cuda {

/// These have kernels of their own.
inline constexpr DType kUsualFloats[] = {DType::BFloat16, DType::Float16, DType::Float32};

/// Carries a lane's count of rounds from call to call.
class Rounds {
 public:
  __device__ explicit Rounds(const Lane& lane)
      : stored_(lane.schedule.one_shot ? lane.memory(lane.rank).one_shot_rounds
                                       : lane.memory(lane.rank).rounds),
        next_(stored_) {}
  __device__ ~Rounds() {
    __syncthreads();
    if (threadIdx.x == 0) stored_ = next_;
  }
  __device__ std::uint64_t take() { return next_++; }

 private:
  std::uint64_t& stored_;
  std::uint64_t next_;
};

template <class Call>
cudaError_t launch_on(void (*kernel)(Call), const Call& call, const Grid& grid) {
  const Blocks blocks{.grid = dim3(grid.lanes, grid.devices),
                      .threads = kLaneThreads,
                      .cooperative = grid.cooperative};
  return start(kernel, call, blocks, grid.queue);
}

template <class Call>
cudaError_t limit_to_occupancy(int& blocks, void (*kernel)(Call)) {
  int fit = 0;
  const auto status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&fit, kernel, kLaneThreads, 0);
  blocks = std::min(blocks, fit);
  return status;
}

}  // namespace ttnn_ccl::kernels::cuda
