// One thread's part of one reduce step of a program.
#pragma once

#include "kernels/cuda/lane.cuh"
#include "kernels/cuda/reduce.cuh"

namespace ttnn_ccl::kernels::cuda {

/// Where the operands of a step lie for the bytes that a thread is working on.
struct StepAddresses {
  const Member* members;
  const FlatOperand* operands;  ///< Null in one-shot: source i is at arrived + i * slot_bytes.
  const std::byte* arrived;
  const std::byte* input;
  std::byte* output;
  int sources;
  int destinations;
  int slot_set;
  int slot_bytes;
  int in_slot;
  int widening;

  __device__ bool is_partial(int i) const {
    return operands != nullptr && operands[i].buffer == Buffer::Partial;
  }
  __device__ std::byte* slot(FlatOperand operand) const {
    return members[operand.rank].lanes[blockIdx.x].slots[slot_set] + operand.index * slot_bytes +
           in_slot * (operand.buffer == Buffer::Partial ? widening : 1);
  }
  __device__ const std::byte* source(int i) const {
    if (operands == nullptr) return arrived + i * slot_bytes;
    return operands[i].buffer == Buffer::Input ? input : slot(operands[i]);
  }
  __device__ std::byte* destination(int i) const {
    if (operands == nullptr) return output;
    return operands[sources + i].buffer == Buffer::Output ? output : slot(operands[sources + i]);
  }
  __device__ void hand_out(Raw raw, int bytes) const {
    for (int i = 0; i < destinations; ++i) store_raw(destination(i), raw, bytes);
  }
};

/// A hop of a ring or a line in a narrow format, which may read and write float32 partial results.
template <class Format>
__device__ __forceinline__ void reduce_hop(const StepAddresses& at, Reduction reduction,
                                           int bytes) {
  constexpr int kRaws = sizeof(WidePack<Format>) / sizeof(Raw);
  const int wide_bytes = bytes * kRaws;
  WidePack<Format> value;
#pragma unroll 1
  for (int i = 0; i < at.sources; ++i) {
    WidePack<Format> next;
    if (at.is_partial(i)) {
      Pack<Raw, kRaws> raws{};
      TTNN_UNROLL
      for (int k = 0; k < kRaws; ++k) {
        if (k * kPackBytes >= wide_bytes) break;
        raws.at[k] = load_raw(at.source(i) + k * kPackBytes, min(wide_bytes, kPackBytes));
      }
      next = bits_as<WidePack<Format>>(raws);
    } else {
      next = widen<Format>(load_raw(at.source(i), bytes));
    }
    visit_operator<Format>(reduction.op, [&](auto op) {
      value = i == 0 ? next : combine<decltype(op)::value>(value, next);
    });
  }
  if (!at.is_partial(at.sources)) {
    at.hand_out(narrow<Format>(divide(value, reduction.divisor)), bytes);
    return;
  }
  const auto raws = bits_as<Pack<Raw, kRaws>>(value);
  for (int i = 0; i < at.destinations; ++i) {
    TTNN_UNROLL
    for (int k = 0; k < kRaws; ++k) {
      if (k * kPackBytes >= wide_bytes) break;
      store_raw(at.destination(i) + k * kPackBytes, raws.at[k], min(wide_bytes, kPackBytes));
    }
  }
}

/// Out of line, so that each format is compiled once for all kernels.
template <class Format>
__device__ __noinline__ void reduce_step_as(const StepAddresses at, Reduction reduction,
                                            int bytes) {
  if constexpr (kIsNarrow<Format>) {
    if (at.sources <= 3) return reduce_hop<Format>(at, reduction, bytes);  // The tree is a chain.
  }
  if (at.is_partial(at.sources)) reduction.divisor = 1;  // A mean is divided at its last hop.
  const Flow tree{.sources = static_cast<std::int16_t>(at.sources)};
  const auto load = [&](int i) { return load_raw(at.source(i), bytes); };
  at.hand_out(reduce_sources<Format>(reduction, tree, load), bytes);
}

/// For a kernel that takes every dtype and operator, in place of the one format that it sums.
struct AnyReduction {};

template <class Summed>
__device__ __forceinline__ void run_step(const StepAddresses& at, Reduction reduction, int bytes) {
  const auto load = [&](int i) { return load_raw(at.source(i), bytes); };
  if (at.sources == 1) return at.hand_out(load(0), bytes);
  if constexpr (std::is_same_v<Summed, AnyReduction>) {
    visit_format(reduction.dtype,
                 [&]<class Format>(Format) { reduce_step_as<Format>(at, reduction, bytes); });
  } else {
    const Flow tree{.sources = static_cast<std::int16_t>(at.sources)};
    at.hand_out(narrow<Summed>(reduce_packs<Summed, ReduceType::Sum>(tree, load)), bytes);
  }
}

}  // namespace ttnn_ccl::kernels::cuda
