// One thread's reduction of one pack from each source.
#pragma once

#include "kernels/common/orders.hpp"
#include "kernels/cuda/pack.cuh"

namespace ttnn_ccl::kernels::cuda {

/// The packs of those sources of the bundle from `first` that are below `count`.
template <class Load>
__device__ __forceinline__ Pack<Raw, kBundle> load_bundle(int first, int count, const Load& load) {
  Pack<Raw, kBundle> raw{};
  TTNN_UNROLL
  for (int i = 0; i < kBundle; ++i) {
    if (first + i < count) raw.at[i] = load(first + i);
  }
  return raw;
}

/// `load(i)` gives the raw pack of the flow's i-th source.
template <class Format, ReduceType kOp, class Load>
__device__ __forceinline__ WidePack<Format> reduce_packs(const Flow& flow, const Load& load) {
  if constexpr (kOrderMatters<Format, kOp>) {
    const auto fetch = [&](int first) {
      const auto raw = load_bundle(first, flow.sources, load);
      return [raw](int i) { return widen<Format>(raw.at[i]); };
    };
    return flow.order == Order::Tree ? reduce_tree<kOp>(flow.sources, fetch)
                                     : reduce_chains<kOp>(flow.sources, flow.rising, fetch);
  } else {
    // Any order will do, and a plain loop keeps the build short. The next load is already under
    // way while a source is combined.
    WidePack<Format> value = widen<Format>(load(0));
    Raw next = load(1);
#pragma unroll 1
    for (int i = 1; i < flow.sources; ++i) {
      const Raw raw = next;
      if (i + 1 < flow.sources) next = load(i + 1);
      value = combine<kOp>(value, widen<Format>(raw));
    }
    return value;
  }
}

template <class Format, class Load>
__device__ __forceinline__ Raw reduce_sources(const Reduction& reduction, const Flow& flow,
                                              const Load& load) {
  WidePack<Format> result;
  visit_operator<Format>(reduction.op, [&](auto op) {
    result = reduce_packs<Format, decltype(op)::value>(flow, load);
  });
  return narrow<Format>(divide(result, reduction.divisor));
}

}  // namespace ttnn_ccl::kernels::cuda
