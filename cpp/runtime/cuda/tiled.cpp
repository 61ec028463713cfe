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

constexpr const char* kDoing = "launching a collective";

/// Collects tasks, and launches a kernel whenever its argument is full.
template <int kCapacity>
class Tasks {
 public:
  Tasks(DType dtype, ReduceType op, int group_size, std::span<std::byte* const> inputs,
        std::span<std::byte* const> outputs, Queue queue)
      : queue_(queue), address_bits_(address_bits(inputs) | address_bits(outputs)) {
    call_.group_size = group_size;
    call_.reduction = kernels::make_reduction(dtype, op, group_size);
    std::ranges::copy(inputs, call_.inputs);
    std::ranges::copy(outputs, call_.outputs);
  }

  void add(const Chunk& bytes, const Flow& flow, int first_device) {
    if (bytes.count == 0) return;
    if (call_.task_count == kCapacity) launch();
    call_.tasks[call_.task_count++] = {
        .bytes = bytes,
        .flow = flow,
        .first_device = static_cast<std::int16_t>(first_device),
        .access_bytes = static_cast<std::int16_t>(access_bytes(bytes, address_bits_))};
  }

  void launch() {
    check(kernels::cuda::launch(call_, queue_), kDoing);
    call_.task_count = 0;
  }

 private:
  kernels::cuda::TiledCall<kCapacity> call_;
  Queue queue_;
  std::int64_t address_bits_;
};

template <int kCapacity>
void launch_collective(const Launch& launch, Queue queue) {
  const int size = launch.groups.size;
  Tasks<kCapacity> tasks(launch.dtype, launch.op, size, launch.inputs, launch.outputs, queue);
  for (int group = 0; group < launch.groups.count; ++group) {
    for (int index = 0; index < launch.chunks_per_group(); ++index) {
      tasks.add(in_bytes(launch.chunks_of(group)[index], launch.dtype),
                launch.program->flows()[index], group * size);
    }
  }
  tasks.launch();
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

class TiledTransport final : public Transport {
 public:
  explicit TiledTransport(int gpu)
      : gpu_(gpu),
        multiprocessors_(require_usable(gpu).multiprocessors),
        hopper_(runs_hopper_code(gpu)) {}

  void run(const Launch& launch) override {
    const DeviceGuard guard(gpu_);
    const Queue queue{static_cast<cudaStream_t>(launch.streams.front()), hopper_};
    with_capacity(launch, [&](auto capacity) {
      if (!launch.fusion) return launch_collective<capacity>(launch, queue);
      check(launch_fused<capacity>(launch, *launch.fusion, multiprocessors_, queue), kDoing);
    });
  }

  void synchronize() override { cuda::synchronize(gpu_); }

 private:
  int gpu_;
  int multiprocessors_;
  bool hopper_;
};

}  // namespace

void run(const Batch& batch, int gpu, Stream stream, bool may_start_early) {
  const DeviceGuard guard(gpu);
  with_capacity(batch.inputs.size(), [&](auto capacity) {
    Tasks<capacity> tasks(batch.dtype, batch.op, static_cast<int>(batch.inputs.size()),
                          batch.inputs, {&batch.output, 1},
                          {static_cast<cudaStream_t>(stream), may_start_early});
    for (auto [chunk, flow] : batch.tasks) {
      flow.first_receiver = 0;
      flow.receivers = 1;
      tasks.add(in_bytes(chunk, batch.dtype), flow, 0);
    }
    tasks.launch();
  });
}

std::unique_ptr<Transport> make_tiled_transport(int gpu) {
  return std::make_unique<TiledTransport>(gpu);
}

}  // namespace ttnn_ccl::cuda
