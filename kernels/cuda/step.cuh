// Chooses the loop for a reduce step, once for each piece.
#pragma once

#include "kernels/cuda/general_loops.cuh"
#include "kernels/cuda/pack_loops.cuh"

namespace ttnn_ccl::kernels::cuda {

struct AnyFormat {};

/// The loops that a kernel is compiled with. All kernels copy. They sum one of the three usual
/// floats, or with AnyFormat apply any operator to any dtype.
template <class Summed, int kCapacity, bool kOnlyDirectSums = false>
struct Loops {
  using Format = Summed;
  static constexpr bool kTakesAny = std::is_same_v<Summed, AnyFormat>;
  static constexpr bool kHasHopsAndMeans = !kOnlyDirectSums;
  static constexpr int kLoads = 16 / kBlocksPerMultiprocessor<kCapacity>;  ///< Half the registers.
};

template <class Loops>
__device__ __forceinline__ void run_general_loop(const Transfer& transfer, Bytes range,
                                                 Reduction reduction) {
  if (transfer.sources == 1) return copy_bytes(transfer, range);
  if constexpr (Loops::kTakesAny) {
    visit_format(reduction.dtype, [&]<class Format>(Format) {
      reduce_bytes<Format, false>(transfer, range, reduction);
    });
  } else {
    reduce_bytes<typename Loops::Format, true>(transfer, range, reduction);
  }
}

template <class Loops>
__device__ __forceinline__ bool has_pack_loop(int sources, int divisor) {
  return sources == 1 || (!Loops::kTakesAny && sources <= kBundle && has_exact_reciprocal(divisor));
}

/// Runs the first `length` bytes of the piece.
template <class Loops>
__device__ __forceinline__ void run_step(const Transfer& transfer, int length,
                                         const Schedule& schedule, bool has_partials) {
  Reduction reduction = schedule.reduction;
  has_partials &= Loops::kHasHopsAndMeans;
  // A mean is divided at its last hop.
  if (!Loops::kHasHopsAndMeans || transfer.destination(0).is_partial()) reduction.divisor = 1;

  if (schedule.access_bytes < kPackBytes || length < kPackBytes ||
      !has_pack_loop<Loops>(transfer.sources, reduction.divisor)) {
    return run_general_loop<Loops>(transfer, {0, length, schedule.access_bytes}, reduction);
  }
  if (length % kPackBytes != 0) {
    run_general_loop<Loops>(transfer, {length & -kPackBytes, length, kPackBytes}, reduction);
  }
  const Rows input(transfer.input, transfer.begin);
  const Rows output(transfer.output, transfer.begin);
  const Turn turn{static_cast<unsigned>(transfer.thread), static_cast<unsigned>(transfer.threads),
                  static_cast<unsigned>(length) / kPackBytes};
  // A load that a short piece lacks would still cost its instructions, so it gets shorter loops.
  if (transfer.sources == 1) {
    constexpr int kHalf = Loops::kLoads / 2;
    return turn.end <= kHalf * turn.stride ? copy_packs<kHalf>(transfer, input, output, turn)
                                           : copy_packs<2 * kHalf>(transfer, input, output, turn);
  }
  if constexpr (!Loops::kTakesAny) {
    if (transfer.sources > kBundle / 2 && !has_partials && turn.end <= turn.stride) {
      return sum_packs<typename Loops::Format, kBundle, kBundle, 1>(transfer, input, output, turn,
                                                                    reduction.divisor);
    }
    sum_packs<typename Loops::Format, Loops::kLoads>(transfer, input, output, turn,
                                                     reduction.divisor, has_partials);
  }
}

}  // namespace ttnn_ccl::kernels::cuda
