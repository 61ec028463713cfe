// The fused all-reduce, concurrent: a lane sums a batch of rows with its peers, and finishes them.
#include "kernels/cuda/grid.cuh"
#include "kernels/cuda/interpreter.cuh"
#include "kernels/cuda/one_shot.cuh"
#include "kernels/cuda/row.cuh"

namespace ttnn_ccl::kernels::cuda {
namespace {

/// Sums bytes [begin, end) into the output. Direct sums do not depend on where chunks are cut.
template <class Format>
__device__ __forceinline__ bool sum_range(const Lane& lane, Rounds& rounds, std::int64_t begin,
                                          std::int64_t end) {
  const Schedule& schedule = lane.schedule;
  const int chunks = schedule.chunks_per_group;
  while (begin < end) {
    const auto span =
        static_cast<int>(min(end - begin, std::int64_t{schedule.piece_bytes} * chunks));
    const int length = ((span + chunks - 1) / chunks + kPackBytes - 1) / kPackBytes * kPackBytes;
    const bool in_time =
        schedule.one_shot
            ? run_one_shot_round<Format>(lane, begin, span, rounds.take())
            : run_round<Format>(lane, {nullptr, 0, chunks, begin, begin + span, length},
                                rounds.take());
    if (!in_time) return false;
    begin += span;
  }
  __syncthreads();
  return true;
}

/// Whether this block is the last of the `lanes` that share a row, and so sees all their writes.
__device__ bool arrives_last(std::uint32_t& arrivals, int lanes) {
  bool last = false;
  if (threadIdx.x == 0) {
    const std::uint32_t before =
        atomic_combine<ReduceType::Sum, Plain<std::uint32_t>, MemoryOrder::AcquireRelease,
                       Scope::Gpu>(arrivals, 1);
    last = before + 1 == lanes;
    if (last) atomic_store<MemoryOrder::Relaxed, Scope::Gpu>(arrivals, 0);
  }
  return __syncthreads_or(last);
}

template <class Format, int kCapacity>
__global__ void __launch_bounds__(kRowThreads, 2)
    run_fused(const __grid_constant__ ConcurrentFusedCall<kCapacity> call) {
  const Lane lane(call.schedule, call.members);
  const Epilogue& device = call.devices[lane.group * lane.size() + lane.rank];
  const std::int64_t row_bytes = device.width * sizeof(typename Format::Stored);
  const int sharers = call.lanes_per_row;
  await_previous_kernel();
  stall_if_delayed(lane);

  Rounds rounds(lane);
  for (std::int64_t batch = blockIdx.x / sharers; batch * call.batch_rows < device.rows;
       batch += gridDim.x / sharers) {
    const Range rows{batch * call.batch_rows, min((batch + 1) * call.batch_rows, device.rows)};
    const std::int64_t start = rows.begin * row_bytes;
    const std::int64_t bytes = rows.size() * row_bytes;
    const std::int64_t part = sharers == 1 ? bytes : round_up(ceil_div(bytes, sharers), kPackBytes);
    const std::int64_t begin = blockIdx.x % sharers * part;
    if (device.residual) prefetch(device.residual + start + begin, min(part, bytes - begin));
    if (!sum_range<Format>(lane, rounds, start + begin, start + min(begin + part, bytes))) return;
    if (sharers > 1 && !arrives_last(lane.self().lanes[batch].arrivals, sharers)) continue;
    for (auto row = rows.begin; row < rows.end; ++row) {
      finish_row<Format>(call.fusion, device, row, device.z, call.aligned);
    }
  }
}

template <int kCapacity>
auto fused_kernel(DType dtype) {
  return visit_float_format(dtype,
                            []<class Format>(Format) { return run_fused<Format, kCapacity>; });
}

}  // namespace

template <int kCapacity>
cudaError_t launch(const ConcurrentFusedCall<kCapacity>& call, const Grid& grid) {
  return launch_on(fused_kernel<kCapacity>(call.schedule.reduction.dtype), call, grid);
}

template cudaError_t launch(const ConcurrentFusedCall<kSmallMesh>&, const Grid&);
template cudaError_t launch(const ConcurrentFusedCall<kLargeMesh>&, const Grid&);

cudaError_t limit_to_fused_occupancy(int& blocks) {
  for (const DType dtype : {DType::BFloat16, DType::Float16, DType::Float32}) {
    const auto status = limit_to_occupancy(blocks, fused_kernel<kSmallMesh>(dtype),
                                           fused_kernel<kLargeMesh>(dtype));
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace ttnn_ccl::kernels::cuda
