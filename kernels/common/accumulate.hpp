// An element at a time of a reducer's update, where the dtypes are known only at run time.
// `Wide` is float for the floating-point accumulators, and int64 for the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/update.hpp"
#include "kernels/common/atomics.hpp"

namespace ttnn_ccl::kernels {

/// Calls `visit` with the format of an accumulator's dtype.
TTNN_EITHER_SIDE
template <class Wide, class Visit>
TTNN_INLINE auto visit_total_format(DType dtype, const Visit& visit) {
  if constexpr (std::is_integral_v<Wide>) {
    if (dtype == DType::Int32) return visit(Plain<std::int32_t>{});
    return visit(Plain<std::int64_t>{});
  } else {
    return visit_float_format(dtype, visit);
  }
}

/// Calls `visit` with the format of an update's or an index's dtype.
TTNN_EITHER_SIDE
template <class Wide, class Visit>
TTNN_INLINE auto visit_share_format(DType dtype, const Visit& visit) {
  if constexpr (std::is_integral_v<Wide>) {
    if (dtype == DType::Int8) return visit(Plain<std::int8_t>{});
    if (dtype == DType::Int16) return visit(Plain<std::int16_t>{});
    if (dtype == DType::UInt8 || dtype == DType::Bool) return visit(Plain<std::uint8_t>{});
    if (dtype == DType::UInt16) return visit(Plain<std::uint16_t>{});
    if (dtype == DType::UInt32) return visit(Plain<std::uint32_t>{});
  } else {
    if (dtype == DType::Float8E4M3) return visit(Float8E4M3{});
  }
  return visit_total_format<Wide>(dtype, visit);
}

/// Calls `visit` with a reducer's operator as a compile-time constant.
TTNN_EITHER_SIDE
template <class Visit>
TTNN_INLINE auto visit_update_operator(ReduceType op, const Visit& visit) {
  using enum ReduceType;
  if (op == Sum) return visit(std::integral_constant<ReduceType, Sum>{});
  if (op == Max) return visit(std::integral_constant<ReduceType, Max>{});
  return visit(std::integral_constant<ReduceType, Min>{});
}

template <class Wide>
TTNN_INLINE Wide value_of(Number number) {
  if constexpr (std::is_integral_v<Wide>) {
    return static_cast<Wide>(number.integer);
  } else {
    return number.real;
  }
}

template <class Wide>
TTNN_INLINE Wide read_element(DType dtype, const std::byte* elements, std::int64_t at) {
  return visit_share_format<Wide>(dtype, [&]<class Format>(Format) -> Wide {
    return to_wide<Format>(reinterpret_cast<const typename Format::Stored*>(elements)[at]);
  });
}

/// Combines element `from` of `values` into element `to` of `total`, which others may be doing too.
template <class Wide>
TTNN_INLINE void combine_element(const UpdateRule& rule, std::byte* total, std::int64_t to,
                                 const std::byte* values, std::int64_t from) {
  const Wide value = read_element<Wide>(rule.values, values, from);
  visit_total_format<Wide>(rule.total, [&]<class Format>(Format) {
    visit_update_operator(rule.op, [&](auto op) {
      atomic_combine<decltype(op)::value, Format, MemoryOrder::Relaxed, Scope::Gpu>(
          reinterpret_cast<typename Format::Stored*>(total)[to],
          static_cast<typename Format::Wide>(value));
    });
  });
}

}  // namespace ttnn_ccl::kernels
