// The loops for aligned copies and float sums. A block has few threads for the time that a trip to
// memory takes, so each thread issues `kLoads` loads of a pack before it needs any of them, with no
// branch in between. A byte is read once, so loads stream, and leave L2 to what was written.
#pragma once

#include "kernels/common/orders.hpp"
#include "kernels/cuda/transfer.cuh"

namespace ttnn_ccl::kernels::cuda {

/// Where the packs of a piece lie in a shard: pack p is `p + row_of(p) * gap` packs from `start`.
struct Rows {
  std::int64_t start;
  unsigned gap = 0;
  unsigned first_column = 0;  ///< In half packs, so that no run has a reciprocal of 2^32.
  unsigned reciprocal = 0;

  __device__ Rows(const Window& window, std::int64_t begin) : start(window.offset + begin) {
    if (window.run == window.stride) return;
    const std::int64_t row = quotient(begin, window.run);
    start += row * (window.stride - window.run);
    gap = (window.stride - window.run) / kPackBytes;
    // A piece meets at most one end of a longer run, so that run may as well be this long.
    constexpr std::int64_t kLongest = kMaxPieceBytes;
    const auto run = static_cast<unsigned>(min(window.run, kLongest)) / kHalfPack;
    const auto left = static_cast<unsigned>(min((row + 1) * window.run - begin, kLongest));
    first_column = run - left / kHalfPack;
    reciprocal = UINT32_MAX / run + 1;
  }

  /// Exact, as the column times the run is below 2^32.
  __device__ unsigned row_of(unsigned pack) const {
    static_assert(2 * (kMaxPieceBytes / kHalfPack) <= UINT32_MAX / (kMaxPieceBytes / kHalfPack));
    return __umulhi(first_column + 2 * pack, reciprocal);
  }

 private:
  static constexpr unsigned kHalfPack = kPackBytes / 2;
};

/// An operand's packs in a piece.
struct Packs {
  Raw* first;
  unsigned gap;

  Packs() = default;
  __device__ Packs(const Transfer& transfer, const Operand& operand, const Rows& rows)
      : first(reinterpret_cast<Raw*>(transfer.address(operand, 0, rows.start))),
        gap(operand.is_slot() ? 0 : rows.gap) {}

  __device__ Raw* at(unsigned pack, unsigned row) const { return first + (pack + row * gap); }
};

/// The packs that a thread takes in one pass of a loop: `first`, and more at a fixed distance.
struct Turn {
  unsigned first;
  unsigned stride;
  unsigned end;

  __device__ unsigned pack(int u) const { return first + u * stride; }
  __device__ bool has(int u) const { return pack(u) < end; }
};

/// Stores the results of a turn to each destination. Those of two packs are partial results.
template <int kRaws, int kPacks>
__device__ __forceinline__ void hand_out(const Transfer& transfer, const Rows& output, Turn turn,
                                         const Pack<Raw, kRaws> (&results)[kPacks]) {
#pragma unroll 1
  for (int i = 0; i < transfer.destinations; ++i) {
    const Operand operand = transfer.destination(i);
    const Packs to(transfer, operand, output);
    TTNN_UNROLL
    for (int u = 0; u < kPacks; ++u) {
      Raw* const at = to.at(turn.pack(u), output.row_of(turn.pack(u)));
      if (turn.has(u)) __stcg(at, results[u].at[0]);
      if constexpr (kRaws == 2) {
        if (turn.has(u) && operand.is_partial()) {
          __stcg(at + transfer.slot_bytes / kPackBytes, results[u].at[1]);
        }
      }
    }
  }
}

template <int kLoads>
__device__ __forceinline__ void copy_packs(const Transfer& transfer, const Rows& input,
                                           const Rows& output, Turn turn) {
  const Packs from(transfer, transfer.operands[0], input);
  for (; turn.has(0); turn.first += kLoads * turn.stride) {
    Pack<Raw, 1> raws[kLoads]{};
    TTNN_UNROLL
    for (int u = 0; u < kLoads; ++u) {
      const Raw* const at = from.at(turn.pack(u), input.row_of(turn.pack(u)));
      if (turn.has(u)) raws[u].at[0] = __ldcs(at);
    }
    hand_out(transfer, output, turn, raws);
  }
}

/// Adding -0.0 changes no number, so it stands in for the sources that a step lacks.
template <class Format>
__device__ __forceinline__ Raw negative_zeros() {
  constexpr unsigned kSigns = kIsNarrow<Format> ? 0x80008000 : 0x80000000;
  return {kSigns, kSigns, kSigns, kSigns};
}

/// Whether multiplying by the reciprocal gives the bits of a division.
__device__ __forceinline__ bool has_exact_reciprocal(int divisor) { return __popc(divisor) == 1; }

/// The tree over `source(i)`, divided by a divisor that has an exact reciprocal.
template <int kSources, class Source>
__device__ __forceinline__ auto scaled_sum(int divisor, const Source& source) {
  const float reciprocal = __int_as_float((128 - __ffs(divisor)) << 23);
  auto sum = reduce_subtree<ReduceType::Sum, 0, kSources>(kSources, source);
  TTNN_UNROLL
  for (float& value : sum.at) value *= reciprocal;
  return sum;
}

/// Sums up to kSources. With two packs for each, any operand may be a partial result.
template <class Format, int kLoads, int kSources, int kRaws>
__device__ __forceinline__ void sum_packs(const Transfer& transfer, const Rows& input,
                                          const Rows& output, Turn turn, int divisor) {
  constexpr int kPacks = kLoads / (kSources * kRaws);
  const auto exists = [&](int i) { return i <= kSources / 2 || i < transfer.sources; };
  Packs from[kSources];
  bool is_partial[kSources];
  TTNN_UNROLL
  for (int i = 0; i < kSources; ++i) {
    const Operand operand = transfer.operands[exists(i) ? i : 0];
    from[i] = Packs(transfer, operand, input);
    is_partial[i] = kRaws == 2 && exists(i) && operand.is_partial();
  }
  const bool stays_wide = kRaws == 2 && transfer.destination(0).is_partial();

  for (; turn.has(0); turn.first += kPacks * turn.stride) {
    Pack<Raw, kRaws> raws[kSources][kPacks]{};
    auto& results = raws[0];  // In the same registers.
    TTNN_UNROLL
    for (int u = 0; u < kPacks; ++u) {
      TTNN_UNROLL
      for (int i = 0; i < kSources; ++i) {
        const Raw* const at = from[i].at(turn.pack(u), input.row_of(turn.pack(u)));
        if (i > kSources / 2) raws[i][u].at[0] = negative_zeros<Format>();
        if (turn.has(u) && exists(i)) raws[i][u].at[0] = __ldcs(at);
        if constexpr (kRaws == 2) {
          if (turn.has(u) && is_partial[i])
            raws[i][u].at[1] = __ldcg(at + transfer.slot_bytes / kPackBytes);
        }
      }
    }
    TTNN_UNROLL
    for (int u = 0; u < kPacks; ++u) {
      if (!turn.has(u)) break;
      const auto sum = scaled_sum<kSources>(divisor, [&](int i) {
        if constexpr (kRaws == 2) {
          if (is_partial[i]) return bits_as<WidePack<Format>>(raws[i][u]);
        }
        return widen<Format>(raws[i][u].at[0]);
      });
      if constexpr (kRaws == 2) results[u] = bits_as<Pack<Raw, 2>>(sum);
      if (!stays_wide) results[u].at[0] = narrow<Format>(sum);
    }
    hand_out(transfer, output, turn, results);
  }
}

/// Picks the loop for two to eight sources of one of the three usual floats.
template <class Format, int kLoads>
__device__ __forceinline__ void sum_packs(const Transfer& transfer, const Rows& input,
                                          const Rows& output, Turn turn, int divisor,
                                          bool has_partials) {
  const auto run = [&]<int kSources, int kRaws>() {
    sum_packs<Format, kLoads, kSources, kRaws>(transfer, input, output, turn, divisor);
  };
  if constexpr (kIsNarrow<Format>) {
    if (has_partials && transfer.sources == 2) return run.template operator()<2, 2>();
    if (has_partials) return run.template operator()<4, 2>();
  }
  if (transfer.sources == 2) return run.template operator()<2, 1>();
  if (transfer.sources <= 4) return run.template operator()<4, 1>();
  run.template operator()<kBundle, 1>();
}

}  // namespace ttnn_ccl::kernels::cuda
