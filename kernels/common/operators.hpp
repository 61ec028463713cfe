// The reduce operators, on scalars and on vectors.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/dtype.hpp"
#include "kernels/common/formats.hpp"

namespace ttnn_ccl::kernels {

/// IEEE 754's maximum and minimum: NaN wins, and -0.0 is below +0.0.
template <bool kMax, class V>
TTNN_INLINE V extreme(V a, V b) {
  const V picked = (kMax ? a > b : a < b) ? a : b;
  if constexpr (std::is_integral_v<Element<V>>) {
    return picked;
  } else {
    using U = Like<std::conditional_t<sizeof(Element<V>) == 4, std::uint32_t, std::uint64_t>, V>;
    // Equal numbers differ at most in the sign of zero.
    const V tie = bits_as<V>(kMax ? bits_as<U>(a) & bits_as<U>(b) : bits_as<U>(a) | bits_as<U>(b));
    return a != a ? a : (a == b ? tie : picked);  // NOLINT(misc-redundant-expression)
  }
}

template <ReduceType kOp, class V>
TTNN_INLINE V combine(V a, V b) {
  if constexpr (kOp == ReduceType::Max || kOp == ReduceType::Min) {
    return extreme<kOp == ReduceType::Max>(a, b);
  } else if constexpr (std::is_integral_v<V>) {
    // Scalars would be promoted to int, whose overflow is undefined.
    using U = std::conditional_t<sizeof(V) == 8, std::uint64_t, std::uint32_t>;
    return static_cast<V>(kOp == ReduceType::Prod ? U(a) * U(b) : U(a) + U(b));
  } else {
    return kOp == ReduceType::Prod ? a * b : a + b;
  }
}

template <ReduceType kOp, class V, int N>
TTNN_INLINE Pack<V, N> combine(Pack<V, N> a, const Pack<V, N>& b) {
  TTNN_UNROLL
  for (int i = 0; i < N; ++i) a.at[i] = combine<kOp>(a.at[i], b.at[i]);
  return a;
}

/// Whether the order of a reduction can change its result.
template <class Format, ReduceType kOp>
inline constexpr bool kOrderMatters = std::is_floating_point_v<typename Format::Wide> &&
                                      (kOp == ReduceType::Sum || kOp == ReduceType::Prod);

/// A reduction in the terms that kernels have. Mean is a sum with a divisor, booleans are bytes
/// under Max (or) and Min (and), and signed sums and products wrap as unsigned ones do.
struct Reduction {
  DType dtype = DType::Float32;
  ReduceType op = ReduceType::Sum;
  int divisor = 1;
};

static constexpr Reduction make_reduction(DType dtype, ReduceType op, int group_size) {
  if (op == ReduceType::Mean) return {dtype, ReduceType::Sum, group_size};
  if (dtype == DType::Bool) {
    const bool any = op == ReduceType::Sum || op == ReduceType::Max;
    return {DType::UInt8, any ? ReduceType::Max : ReduceType::Min};
  }
  if (dtype >= DType::Int8 && dtype <= DType::Int64 &&
      (op == ReduceType::Sum || op == ReduceType::Prod)) {
    constexpr int kToUnsigned = static_cast<int>(DType::UInt8) - static_cast<int>(DType::Int8);
    return {static_cast<DType>(static_cast<int>(dtype) + kToUnsigned), op};
  }
  return {dtype, op};
}

/// Whether make_reduction can give this pair. Kernels are instantiated for no others.
template <class Format, ReduceType kOp>
inline constexpr bool kIsNeeded =
    kOp == ReduceType::Max || kOp == ReduceType::Min ||
    !(std::is_integral_v<typename Format::Wide> && std::is_signed_v<typename Format::Wide>);

/// Calls `visit` with the format of a Reduction's dtype.
TTNN_EITHER_SIDE
template <class Visit>
TTNN_INLINE auto visit_format(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Float8E4M3: return visit(Float8E4M3{});
    case DType::BFloat16: return visit(BFloat16{});
    case DType::Float16: return visit(Float16{});
    case DType::Float32: return visit(Plain<float>{});
    case DType::Float64: return visit(Plain<double>{});
    case DType::Int8: return visit(Plain<std::int8_t>{});
    case DType::Int16: return visit(Plain<std::int16_t>{});
    case DType::Int32: return visit(Plain<std::int32_t>{});
    case DType::Int64: return visit(Plain<std::int64_t>{});
    case DType::UInt16: return visit(Plain<std::uint16_t>{});
    case DType::UInt32: return visit(Plain<std::uint32_t>{});
    case DType::UInt64: return visit(Plain<std::uint64_t>{});
    default: return visit(Plain<std::uint8_t>{});
  }
}

/// The same for the three usual floats, which have kernels of their own.
TTNN_EITHER_SIDE
template <class Visit>
TTNN_INLINE auto visit_float_format(DType dtype, const Visit& visit) {
  if (dtype == DType::BFloat16) return visit(BFloat16{});
  if (dtype == DType::Float16) return visit(Float16{});
  return visit(Plain<float>{});
}

/// Calls `visit` with a Reduction's operator as a compile-time constant.
template <class Format, class Visit>
TTNN_INLINE void visit_operator(ReduceType op, const Visit& visit) {
  using enum ReduceType;
  if (op == Max) {
    visit(std::integral_constant<ReduceType, Max>{});
  } else if (op == Min) {
    visit(std::integral_constant<ReduceType, Min>{});
  } else if constexpr (kIsNeeded<Format, Sum>) {
    if (op == Sum) {
      visit(std::integral_constant<ReduceType, Sum>{});
    } else {
      visit(std::integral_constant<ReduceType, Prod>{});
    }
  }
}

}  // namespace ttnn_ccl::kernels
