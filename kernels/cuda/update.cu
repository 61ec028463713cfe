// A reducer's updates. Memory bounds them, so they look their dtypes up at run time.
#include <algorithm>
#include <bit>
#include <span>

#include "kernels/common/accumulate.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/update.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

constexpr int kThreads = 256;

/// What a thread of a dense update takes: a pack of the widest dtype.
template <class Wide>
constexpr int kElements = kPackBytes / sizeof(Wide);
template <class Wide>
using Elements = Pack<Wide, kElements<Wide>>;

template <class Wide>
__device__ __forceinline__ Elements<Wide> decode(DType dtype, Raw raw) {
  return visit_share_format<Wide>(dtype, [&]<class Format>(Format) {
    const WidePack<Format> all = widen<Format>(raw);
    Elements<Wide> first;
    TTNN_UNROLL
    for (int i = 0; i < kElements<Wide>; ++i) first.at[i] = all.at[i];
    return first;
  });
}

template <class Wide>
__device__ __forceinline__ Raw encode(DType dtype, const Elements<Wide>& first) {
  return visit_total_format<Wide>(dtype, [&]<class Format>(Format) {
    WidePack<Format> all{};
    TTNN_UNROLL
    for (int i = 0; i < kElements<Wide>; ++i) all.at[i] = first.at[i];
    return narrow<Format>(all);
  });
}

/// Updates `count` elements of `total`, a power of two, from element `at`. A tree takes twice the
/// registers, so only float sums of several shares have one.
template <class Wide, bool kHasTree, class Call>
__device__ __forceinline__ void update_elements(const Call& call, const Total& total,
                                                std::int64_t at, int count) {
  const UpdateRule& rule = call.rule;
  std::byte* const place = total.data + at * call.total_size;
  const std::int64_t from = (total.rows.begin * rule.width + at) * call.value_size;
  const auto load = [&](int i) {
    const std::byte* const values = call.shares[total.share(i)].values + from;
    const int bytes = count * call.value_size;
    // Streaming loads leave the cache to the totals.
    return bytes == kPackBytes ? __ldcs(reinterpret_cast<const Raw*>(values))
                               : load_raw(values, bytes);
  };
  const auto combined = [&](const Elements<Wide>& a, const Elements<Wide>& b) {
    return visit_update_operator(rule.op, [&](auto op) { return combine<op.value>(a, b); });
  };

  const Raw held = total.restarts ? Raw{} : load_raw(place, count * call.total_size);
  Elements<Wide> given{};
  if constexpr (kHasTree) {
    given = reduce_tree<ReduceType::Sum>(total.shares, [&](int first) {
      const auto raw = load_bundle(first, total.shares, load);
      return [&rule, raw](int i) { return decode<Wide>(rule.values, raw.at[i]); };
    });
  } else {
#pragma unroll 1
    for (int i = 0; i < total.shares; ++i) {
      const Elements<Wide> next = decode<Wide>(rule.values, load(i));
      given = i == 0 ? next : combined(given, next);
    }
  }
  Elements<Wide> value = decode<Wide>(rule.total, held);
  TTNN_UNROLL
  for (Wide& element : value.at) element = total.restarts ? value_of<Wide>(rule.start) : element;
  if (total.shares > 0) value = combined(value, given);
  store_raw(place, encode<Wide>(rule.total, value), count * call.total_size);
}

template <class Wide, bool kHasTree, int kCapacity>
__global__ void __launch_bounds__(kThreads, kHasTree ? 4 : 6)
    update_dense(const __grid_constant__ UpdateCall<kCapacity> call) {
  constexpr int kTile = kThreads * kElements<Wide>;
  const bool descends = call.rule.descends;
  const Total& total = call.totals[descends ? gridDim.y - 1 - blockIdx.y : blockIdx.y];
  const auto begin = std::int64_t{descends ? gridDim.x - 1 - blockIdx.x : blockIdx.x} * kTile;
  const std::int64_t end = min(begin + kTile, total.rows.size() * call.rule.width);
  const int count = call.aligned && end % kElements<Wide> == 0 ? kElements<Wide> : 1;
  await_previous_kernel();
#pragma unroll 1
  for (auto at = begin + threadIdx.x * count; at < end; at += kThreads * count) {
    update_elements<Wide, kHasTree>(call, total, at, count);
  }
}

__device__ void report(BadIndex& bad, std::int64_t index, std::int64_t rows) {
  atomic_store<MemoryOrder::Relaxed>(bad.index, index);
  atomic_store<MemoryOrder::Relaxed>(bad.rows, rows);
  atomic_store<MemoryOrder::Release>(bad.is_set, 1);
}

/// A thread has a column, and a warp reads the index 32 entries at a time. The blocks in y share
/// out the entries. To keep their order they share out the rows instead, and each reads them all.
template <class Wide, int kCapacity>
__global__ void __launch_bounds__(kThreads)
    update_indexed(const __grid_constant__ UpdateCall<kCapacity> call) {
  const UpdateRule& rule = call.rule;
  const Total& total = call.totals[blockIdx.z];
  const std::int64_t column = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int lane = threadIdx.x % 32;
  const int step = rule.keeps_order ? 32 : 32 * gridDim.y;
  await_previous_kernel();

  for (int i = 0; i < total.shares; ++i) {
    const Share& share = call.shares[total.share(i)];
    for (std::int64_t first = rule.keeps_order ? 0 : 32 * blockIdx.y; first < share.rows;
         first += step) {
      std::int64_t row = -1;
      if (first + lane < share.rows) {
        row = read_element<std::int64_t>(rule.index, share.index, first + lane);
        if ((row < 0 || row >= rule.rows) && column < 32) report(*call.bad_index, row, rule.rows);
      }
      const bool is_mine =
          total.rows.contains(row) && (!rule.keeps_order || (row & (gridDim.y - 1)) == blockIdx.y);
      for (unsigned left = __ballot_sync(kWholeWarp, is_mine); left != 0; left &= left - 1) {
        const int entry = __ffs(left) - 1;
        const std::int64_t to = __shfl_sync(kWholeWarp, row, entry) - total.rows.begin;
        if (column >= rule.width) continue;
        combine_element<Wide>(rule, total.data, to * rule.width + column, share.values,
                              (first + entry) * rule.width + column);
      }
    }
  }
}

template <class Wide, int kCapacity>
cudaError_t launch_in(const UpdateCall<kCapacity>& call, Queue queue) {
  const UpdateRule& rule = call.rule;
  std::int64_t most_rows = 0;
  std::int64_t most_entries = 0;
  for (const Total& total : std::span(call.totals, call.total_count)) {
    most_rows = std::max(most_rows, total.rows.size());
    for (int i = 0; i < total.shares; ++i) {
      most_entries = std::max(most_entries, call.shares[total.share(i)].rows);
    }
  }
  if (!rule.is_indexed) {
    const dim3 grid(ceil_div(most_rows * rule.width, kThreads * kElements<Wide>), call.total_count);
    if (grid.x == 0) return cudaSuccess;
    constexpr bool kIsFloat = std::is_same_v<Wide, float>;
    const auto kernel = rule.op == ReduceType::Sum && call.totals[0].shares > 1
                            ? update_dense<Wide, kIsFloat, kCapacity>
                            : update_dense<Wide, false, kCapacity>;
    return start(kernel, call, {.grid = grid, .threads = kThreads}, queue);
  }
  if (most_entries == 0) return cudaSuccess;
  constexpr std::int64_t kMaxReadersOfAnEntry = 128;
  const std::int64_t width = std::max<std::int64_t>(rule.width, 1);  // The index is still checked.
  const auto threads = static_cast<unsigned>(std::min<std::int64_t>(round_up(width, 32), kThreads));
  const std::int64_t batches = ceil_div(most_entries, 32);
  const std::uint64_t height =
      rule.keeps_order ? std::bit_ceil<std::uint64_t>(std::min(batches, kMaxReadersOfAnEntry))
                       : std::min<std::int64_t>(batches, kMaxGridHeight);
  const dim3 grid(ceil_div(width, threads), height, call.total_count);
  return start(update_indexed<Wide, kCapacity>, call, {.grid = grid, .threads = threads}, queue);
}

}  // namespace

template <int kCapacity>
cudaError_t launch(const UpdateCall<kCapacity>& call, Queue queue) {
  return is_floating(call.rule.total) ? launch_in<float>(call, queue)
                                      : launch_in<std::int64_t>(call, queue);
}

template cudaError_t launch(const UpdateCall<kSmallMesh>&, Queue);
template cudaError_t launch(const UpdateCall<kLargeMesh>&, Queue);

}  // namespace ttnn_ccl::kernels::cuda
