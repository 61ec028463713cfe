// Combining a run of an update into an accumulator. Included once for each instruction set.
#pragma once

#include "kernels/common/accumulate.hpp"
#include "kernels/common/orders.hpp"
#include "kernels/cpu/vector.hpp"

namespace ttnn_ccl::kernels::cpu {

/// `V` is a vector of the wide type, or one such scalar.
template <class Format, class V>
TTNN_INLINE V load_as(const std::byte* elements, std::int64_t at) {
  using Stored = typename Format::Stored;
  const std::byte* const from = elements + at * sizeof(Stored);
  if constexpr (std::is_arithmetic_v<V>) {
    return static_cast<V>(to_wide<Format>(load_vector<Stored>(from)));
  } else if constexpr (kIsNarrow<Format>) {
    return widen<Format>(from);
  } else {
    return __builtin_convertvector(load_vector<Like<Stored, V>>(from), V);
  }
}

template <class Format, class V>
TTNN_INLINE auto as_stored(V value) {
  if constexpr (!kIsNarrow<Format>) {
    return value;
  } else if constexpr (std::is_arithmetic_v<V>) {
    return to_stored<Format>(value);
  } else {
    return narrow<Format>(value);
  }
}

template <class Total, class Values, ReduceType kOp, class V>
TTNN_INLINE void accumulate_at(const Run& run, std::int64_t at) {
  using Wide = Element<V>;
  // Subtracting zero spreads a scalar over a vector, and keeps -0.0.
  V value = run.start ? value_of<Wide>(*run.start) - V{} : load_as<Total, V>(run.total, at);
  const auto load = [&](int i) TTNN_LAMBDA { return load_as<Values, V>(run.sources[i], at); };
  if (run.source_count == 1) {
    value = combine<kOp>(value, load(0));
  } else if constexpr (kOrderMatters<Total, kOp>) {
    const auto fetch = [&](int first) TTNN_LAMBDA {
      return [&, first](int i) TTNN_LAMBDA { return load(first + i); };
    };
    if (run.source_count > 0) value = value + reduce_tree<kOp>(run.source_count, fetch);
  } else {
    for (int i = 0; i < run.source_count; ++i) value = combine<kOp>(value, load(i));
  }
  const auto stored = as_stored<Total>(value);
  std::memcpy(run.total + at * sizeof(typename Total::Stored), &stored, sizeof stored);
}

template <class Total, class Values, ReduceType kOp>
static void accumulate(const Run& shared_run) {
  // Signed sums wrap as unsigned ones do.
  using Signed = typename Total::Wide;
  using Wide =
      typename std::conditional_t<std::is_integral_v<Signed> && kOp == ReduceType::Sum,
                                  std::make_unsigned<Signed>, std::type_identity<Signed>>::type;
  constexpr std::int64_t kStep = kVectorBytes / sizeof(Wide);
  const Run run = shared_run;  // Stores of bytes could alias the original's fields.
  std::int64_t at = 0;
  if constexpr (sizeof(typename Values::Stored) <= sizeof(Wide)) {
    // Memory serves a core faster from many streams than from two, so a long run goes in strands.
    constexpr std::int64_t kStrands = 8;
    constexpr std::int64_t kAhead = 128;
    const std::int64_t strand = run.source_count == 1 ? run.count / kStrands / kAhead * kAhead : 0;
    for (std::int64_t first = 0; first < strand; first += kStep) {
      for (at = first; at < strand * kStrands; at += strand) {
        __builtin_prefetch(run.sources[0] + (at + kAhead) * sizeof(typename Values::Stored));
        __builtin_prefetch(run.total + (at + kAhead) * sizeof(typename Total::Stored));
        accumulate_at<Total, Values, kOp, Native<Wide>>(run, at);
      }
    }
    for (at = strand * kStrands; at + kStep <= run.count; at += kStep) {
      accumulate_at<Total, Values, kOp, Native<Wide>>(run, at);
    }
  }
  for (; at < run.count; ++at) accumulate_at<Total, Values, kOp, Wide>(run, at);
}

template <class Wide>
static Accumulate accumulate_in(const UpdateRule& rule) {
  return visit_total_format<Wide>(rule.total, [&]<class Total>(Total) {
    return visit_share_format<Wide>(rule.values, [&]<class Values>(Values) {
      return visit_update_operator(rule.op, [](auto op) -> Accumulate {
        return accumulate<Total, Values, decltype(op)::value>;
      });
    });
  });
}

static Accumulate accumulate_for(const UpdateRule& rule) {
  const bool is_integer = rule.total == DType::Int32 || rule.total == DType::Int64;
  return is_integer ? accumulate_in<std::int64_t>(rule) : accumulate_in<float>(rule);
}

}  // namespace ttnn_ccl::kernels::cpu
