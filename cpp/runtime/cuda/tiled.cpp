// Tiled execution on one GPU: one launch computes the flow of every chunk of every group.
#include "kernels/cuda/tiled.hpp"

#include <algorithm>

#include "kernels/cuda/fused.hpp"
#include "runtime/cuda/api.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/geometry.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::Queue;

template <int kCapacity>
cudaError_t launch_collective(const Launch& launch, Queue queue) {
  kernels::cuda::TiledCall<kCapacity> call;
  call.group_size = launch.groups.size;
  call.reduction = kernels::make_reduction(launch.dtype, launch.op, launch.groups.size);
  std::ranges::copy(launch.inputs, call.inputs);
  std::ranges::copy(launch.outputs, call.outputs);
  const std::int64_t addresses = address_bits(launch);
  for (int group = 0; group < launch.groups.count; ++group) {
    for (int index = 0; index < launch.chunks_per_group(); ++index) {
      const Chunk bytes = in_bytes(launch.chunks_of(group)[index], launch.dtype);
      if (bytes.count == 0) continue;
      if (call.task_count == kCapacity) {  // Only an all_to_all has more chunks than devices.
        if (const auto status = kernels::cuda::launch(call, queue); status != cudaSuccess)
          return status;
        call.task_count = 0;
      }
      call.tasks[call.task_count++] = {
          .bytes = bytes,
          .flow = launch.program->flows()[index],
          .first_device = static_cast<std::int16_t>(group * launch.groups.size),
          .access_bytes = static_cast<std::int16_t>(access_bytes(bytes, addresses))};
    }
  }
  return kernels::cuda::launch(call, queue);
}

template <int kCapacity>
cudaError_t launch_fused(const Launch& launch, const Fusion& fusion, int multiprocessors,
                         Queue queue) {
  kernels::cuda::FusedCall<kCapacity> call;
  call.dtype = launch.dtype;
  call.fusion = fusion;
  call.aligned = has_aligned_rows(launch);
  call.group_count = launch.groups.count;
  call.group_size = launch.groups.size;
  call.most_rows = std::ranges::max(launch.epilogues, {}, &Epilogue::rows).rows;
  call.most_width = std::ranges::max(launch.epilogues, {}, &Epilogue::width).width;
  if (call.most_rows == 0) return cudaSuccess;
  std::ranges::copy(launch.inputs, call.inputs);
  std::ranges::copy(launch.epilogues, call.devices);
  if constexpr (kCapacity == kernels::cuda::kSmallMesh) {
    if (fits_in_registers(call, queue)) return launch_in_registers(call, multiprocessors, queue);
  }
  // While there are too few rows to fill the GPU, it is quicker to repeat a row's sum than to wait.
  const std::int64_t device_rows = call.most_rows * std::ssize(launch.epilogues);
  call.devices_per_block = static_cast<int>(
      std::clamp<std::int64_t>(ceil_div(device_rows, 2L * multiprocessors), 1, call.group_size));
  return kernels::cuda::launch(call, queue);
}

class TiledExecutor final : public Executor {
 public:
  explicit TiledExecutor(int gpu)
      : gpu_(gpu),
        multiprocessors_(require_usable(gpu).multiprocessors),
        hopper_(runs_hopper_code(gpu)) {}

  void run(const Launch& launch) override {
    const DeviceGuard guard(gpu_);
    const Queue queue{static_cast<cudaStream_t>(launch.streams.front()), hopper_};
    with_capacity(launch, [&](auto capacity) {
      check(launch.fusion ? launch_fused<capacity>(launch, *launch.fusion, multiprocessors_, queue)
                          : launch_collective<capacity>(launch, queue),
            "launching a collective");
    });
  }

  void synchronize() override { cuda::synchronize(gpu_); }

 private:
  int gpu_;
  int multiprocessors_;
  bool hopper_;
};

}  // namespace

std::unique_ptr<Executor> make_tiled_executor(int gpu) {
  return std::make_unique<TiledExecutor>(gpu);
}

}  // namespace ttnn_ccl::cuda
