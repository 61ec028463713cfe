// Tiled execution on one GPU: one launch computes the flow of every chunk of every group.
#include "kernels/cuda/tiled.hpp"

#include <algorithm>

#include "runtime/cuda/api.hpp"
#include "runtime/cuda/cuda.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::kPackBytes;

/// The widest access, up to a pack, to which every row of the chunk is aligned in every shard.
int access_bytes(const Chunk& chunk, std::int64_t size, std::intptr_t address_bits) {
  std::int64_t bits = address_bits | kPackBytes;
  for (const Window& window : {chunk.input, chunk.output}) {
    bits |= window.offset * size;
    if (window.run != chunk.count) bits |= window.run * size | window.stride * size;
  }
  return static_cast<int>(bits & -bits);
}

template <int kCapacity>
void launch_tiled(const Launch& launch) {
  kernels::cuda::TiledCall<kCapacity> call;
  call.group_size = launch.groups.size;
  call.reduction = kernels::make_reduction(launch.dtype, launch.op, launch.groups.size);
  std::ranges::copy(launch.inputs, call.inputs);
  std::ranges::copy(launch.outputs, call.outputs);
  std::intptr_t address_bits = 0;
  for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
    address_bits |= reinterpret_cast<std::intptr_t>(launch.inputs[i]) |
                    reinterpret_cast<std::intptr_t>(launch.outputs[i]);
  }

  const std::int64_t size = element_size(launch.dtype);
  const auto in_bytes = [&](const Window& window) {
    return Window{window.offset * size, window.run * size, window.stride * size};
  };
  for (int group = 0; group < launch.groups.count; ++group) {
    for (int index = 0; index < launch.chunks_per_group(); ++index) {
      const Chunk& chunk = launch.chunks_of(group)[index];
      if (chunk.count == 0) continue;
      call.tasks[call.task_count++] = {
          .bytes = {chunk.count * size, in_bytes(chunk.input), in_bytes(chunk.output)},
          .flow = launch.program->flows()[index],
          .first_device = static_cast<std::int16_t>(group * launch.groups.size),
          .access_bytes = static_cast<std::int16_t>(access_bytes(chunk, size, address_bits))};
    }
  }
  check(kernels::cuda::launch(call, static_cast<cudaStream_t>(launch.streams.front())),
        "launching a collective");
}

class TiledExecutor final : public Executor {
 public:
  explicit TiledExecutor(int gpu) : gpu_(gpu) { require_usable(gpu); }

  void run(const Launch& launch) override {
    const DeviceGuard guard(gpu_);
    if (launch.inputs.size() <= kernels::cuda::kSmallMesh) {
      launch_tiled<kernels::cuda::kSmallMesh>(launch);
    } else {
      launch_tiled<kernels::cuda::kLargeMesh>(launch);
    }
  }

  void synchronize() override {
    const DeviceGuard guard(gpu_);
    check(cudaDeviceSynchronize(), "waiting for the GPU");
  }

 private:
  int gpu_;
};

}  // namespace

std::unique_ptr<Executor> make_tiled_executor(int gpu) {
  return std::make_unique<TiledExecutor>(gpu);
}

}  // namespace ttnn_ccl::cuda
