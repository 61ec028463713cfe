// The numeric contract, an element at a time. It shares no code with the kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "ttnn_ccl.hpp"

namespace ttnn_ccl::test {

/// An element as it is stored, in the low bits.
using Bits = std::uint64_t;

/// The value of a floating-point element.
double decode(DType dtype, Bits bits);

/// The nearest element, with ties to even. Overflow gives infinity, or in float8 the largest value.
Bits encode(DType dtype, double value);

/// The nearest E2M1 code, with ties to even. Overflow saturates, and NaN gives 7.
Bits encode_fp4(double value);

/// Whether the two have the same bits, or are both NaN.
bool same(DType dtype, Bits a, Bits b);

/// Reduces one element from each rank. On a ring or a line the order depends on its `owner`.
Bits reduce(DType dtype, ReduceType op, const std::vector<Bits>& by_rank, Topology topology,
            int owner);

}  // namespace ttnn_ccl::test
