// The most common calls, tiled: copies and direct sums of dense, aligned chunks. A block lives for
// only a microsecond or two, so these kernels do without everything that the others look up.
//
// The chunks go one after another, as memory is fastest with few streams at a time.
#include <algorithm>

#include "kernels/common/epilogue.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiled.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

using DenseCall = TiledCall<kSmallMesh>;

__global__ void __launch_bounds__(kTileThreads)
    copy_chunks(const __grid_constant__ DenseCall call) {
  const TiledTask& task = call.tasks[blockIdx.y];
  const std::int64_t at = std::int64_t{blockIdx.x} * kTileBytes + threadIdx.x * kPackBytes;
  const std::byte* const from =
      call.inputs[task.first_device + task.flow.first] + task.bytes.input.offset + at;
  std::byte* const* const outputs = call.outputs + task.first_device + task.flow.first_receiver;
  const std::int64_t to = task.bytes.output.offset + at;
  if (at >= task.bytes.count) return;
  await_previous_kernel();

  const Raw raw = load_raw(from, kPackBytes);
  for (int i = 0; i < task.flow.receivers; ++i) {
    __stcs(reinterpret_cast<Raw*>(outputs[i] + to), raw);  // The cache keeps the source instead.
  }
}

template <class Format>
__global__ void __launch_bounds__(kTileThreads, 4)
    sum_chunks(const __grid_constant__ DenseCall call) {
  const TiledTask& task = call.tasks[blockIdx.y];
  const std::int64_t at = std::int64_t{blockIdx.x} * kTileBytes + threadIdx.x * kPackBytes;
  std::byte* const* const inputs = call.inputs + task.first_device;
  std::byte* const* const outputs = call.outputs + task.first_device + task.flow.first_receiver;
  const std::int64_t from = task.bytes.input.offset + at;
  const std::int64_t to = task.bytes.output.offset + at;
  if (at >= task.bytes.count) return;
  await_previous_kernel();

  const Raw sum = narrow<Format>(reduce_packs<Format, ReduceType::Sum>(
      {.sources = task.flow.sources},
      [&](int i) { return load_raw(inputs[i] + from, kPackBytes); }));
  for (int i = 0; i < task.flow.receivers; ++i) store_raw(outputs[i] + to, sum, kPackBytes);
}

}  // namespace

bool is_dense(const DenseCall& call) {
  const auto [dtype, op, divisor] = call.reduction;
  const bool plain_sum =
      op == ReduceType::Sum && divisor == 1 &&
      (dtype == DType::BFloat16 || dtype == DType::Float16 || dtype == DType::Float32);
  return std::all_of(call.tasks, call.tasks + call.task_count, [&](const TiledTask& task) {
    const auto& [count, input, output] = task.bytes;
    const Flow& flow = task.flow;
    const bool in_rank_order =
        flow.order == Order::Tree && flow.first == 0 && flow.rising == flow.sources;
    return task.access_bytes == kPackBytes && count % kPackBytes == 0 && input.run == count &&
           output.run == count && (flow.sources == 1 || (plain_sum && in_rank_order));
  });
}

cudaError_t launch_dense(const DenseCall& call, std::int64_t tiles, Queue queue) {
  const auto sum_in = []<class Format>(Format) { return sum_chunks<Format>; };
  const auto kernel = call.tasks[0].flow.sources == 1
                          ? copy_chunks
                          : visit_fused_format(call.reduction.dtype, sum_in);
  return start(kernel, call, {.grid = dim3(tiles, call.task_count), .threads = kTileThreads},
               queue);
}

}  // namespace ttnn_ccl::kernels::cuda
