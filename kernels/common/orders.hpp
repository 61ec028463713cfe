// The two orders of a reduction (see Order), written once for CPU and GPU.
//
// Sources come in bundles of eight. `fetch(first)` returns a function from 0..7 to the pack of
// source `first + i`, so that a GPU can issue eight loads before it needs any of them.
#pragma once

#include "core/mesh_shape.hpp"
#include "kernels/common/operators.hpp"

namespace ttnn_ccl::kernels {

inline constexpr int kBundle = 8;

/// The tree over those of the sources [kFirst, kFirst + kWidth) that are below `count`.
template <ReduceType kOp, int kFirst, int kWidth, class Load>
TTNN_INLINE auto reduce_subtree(int count, const Load& load) {
  if constexpr (kWidth == 1) {
    return load(kFirst);
  } else {
    constexpr int kHalf = kWidth / 2;
    const auto left = reduce_subtree<kOp, kFirst, kHalf>(count, load);
    if (kFirst + kHalf >= count) return left;
    return combine<kOp>(left, reduce_subtree<kOp, kFirst + kHalf, kHalf>(count, load));
  }
}

/// Aligned bundles are subtrees, and they merge as the bits of a counter carry.
template <ReduceType kOp, class Fetch>
TTNN_INLINE auto reduce_tree(int count, const Fetch& fetch) {
  constexpr int kMaxDepth = 5;
  static_assert(kBundle << kMaxDepth >= kMaxDevices);
  decltype(fetch(0)(0)) pending[kMaxDepth];
  int depth = 0;
  for (int first = 0;; first += kBundle) {
    auto value = reduce_subtree<kOp, 0, kBundle>(count - first, fetch(first));
    const bool last = first + kBundle >= count;
    for (int carries = first / kBundle; depth > 0 && (last || (carries & 1) != 0); carries >>= 1) {
      value = combine<kOp>(pending[--depth], value);
    }
    if (last) return value;
    pending[depth++] = value;
  }
}

/// One running result over the first `rising` sources and one over the rest, combined last.
template <ReduceType kOp, class Fetch>
TTNN_INLINE auto reduce_chains(int count, int rising, const Fetch& fetch) {
  decltype(fetch(0)(0)) left{}, value{};
  for (int first = 0; first < count; first += kBundle) {
    const auto load = fetch(first);
    TTNN_UNROLL_ON_GPU
    for (int i = 0; i < kBundle; ++i) {
      if (first + i >= count) break;
      if (first + i == 0 || first + i == rising) {
        left = value;
        value = load(i);
      } else {
        value = combine<kOp>(value, load(i));
      }
    }
  }
  return rising < count ? combine<kOp>(left, value) : value;
}

template <class V, int N>
TTNN_INLINE Pack<V, N> divide(Pack<V, N> pack, int divisor) {
  if constexpr (std::is_floating_point_v<Element<V>>) {
    if (divisor == 1) return pack;
    TTNN_UNROLL
    for (int i = 0; i < N; ++i) pack.at[i] = pack.at[i] / static_cast<Element<V>>(divisor);
  }
  return pack;
}

}  // namespace ttnn_ccl::kernels
