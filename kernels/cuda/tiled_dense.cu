// The most common calls, tiled: copies and direct sums of dense, aligned chunks. A block lives for
// only a microsecond or two, so these kernels do without everything that the others look up.
//
// The chunks go one after another, as memory is fastest with few streams at a time.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiled.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

using DenseCall = TiledCall<kSmallMesh>;

constexpr int kSlabTiles = kSlabBytes / kTileBytes;
constexpr int kReceiversPerPass = 2;

/// Has L2 keep a slab until its last pass, which lets it go. The passes over a short one run all at
/// once, so they might end by asking to keep it.
__device__ __forceinline__ Raw load_from_slab(const std::byte* from, bool is_long) {
#if __CUDA_ARCH__ >= 800
  if (is_long) {
    std::uint64_t policy;
    if (blockIdx.y + 1 < gridDim.y) {
      asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
    } else {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    }
    Raw raw;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(raw.x), "=r"(raw.y), "=r"(raw.z), "=r"(raw.w)
                 : "l"(from), "l"(policy)
                 : "memory");
    return raw;
  }
#endif
  return load_raw(from, kPackBytes);
}

__global__ void __launch_bounds__(kTileThreads)
    copy_chunks(const __grid_constant__ DenseCall call) {
  const TiledTask& task = call.tasks[blockIdx.z % call.task_count];
  const std::int64_t slab = std::int64_t{blockIdx.z / call.task_count} * kSlabBytes;
  const std::int64_t at = slab + blockIdx.x * kTileBytes + threadIdx.x * kPackBytes;
  const std::byte* const from =
      call.inputs[task.first_device + task.flow.first] + task.bytes.input.offset + at;
  std::byte* const* const outputs = call.outputs + task.first_device + task.flow.first_receiver;
  const std::int64_t to = task.bytes.output.offset + at;
  if (at >= task.bytes.count) return;
  await_previous_kernel();

  const Raw raw = load_from_slab(from, task.bytes.count - slab >= kSlabBytes / 2);
  TTNN_UNROLL
  for (int i = 0; i < kReceiversPerPass; ++i) {
    const int receiver = blockIdx.y * kReceiversPerPass + i;
    // A streaming store leaves the cache to the slab.
    if (receiver < task.flow.receivers) __stcs(reinterpret_cast<Raw*>(outputs[receiver] + to), raw);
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
  return std::all_of(call.tasks, call.tasks + call.task_count, [&](const TiledTask& task) {
    const auto& [count, input, output] = task.bytes;
    return task.access_bytes == kPackBytes && count % kPackBytes == 0 && input.run == count &&
           output.run == count &&
           (task.flow.sources == 1 ? ceil_div(count, kSlabBytes) * call.task_count <= kMaxGridHeight
                                   : is_plain_sum(call.reduction, task.flow));
  });
}

cudaError_t launch_dense(const DenseCall& call, std::int64_t tiles, Queue queue) {
  if (call.tasks[0].flow.sources > 1) {
    const auto kernel = visit_float_format(call.reduction.dtype,
                                           []<class Format>(Format) { return sum_chunks<Format>; });
    return start(kernel, call, {.grid = dim3(tiles, call.task_count), .threads = kTileThreads},
                 queue);
  }
  int receivers = 0;
  for (int i = 0; i < call.task_count; ++i) {
    receivers = std::max<int>(receivers, call.tasks[i].flow.receivers);
  }
  const dim3 grid(std::min<std::int64_t>(tiles, kSlabTiles), ceil_div(receivers, kReceiversPerPass),
                  ceil_div(tiles, kSlabTiles) * call.task_count);
  return start(copy_chunks, call, {.grid = grid, .threads = kTileThreads}, queue);
}

}  // namespace ttnn_ccl::kernels::cuda
