#include "tests/cpp/support/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

namespace ttnn_ccl::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A float narrower than float32. Codes without the sign rise with their values.
struct Narrow {
  int mantissa_bits;
  int bias;
  Bits sign;
  Bits top;  ///< Infinity, or where there is none the largest number. NaNs come after it.
  bool has_infinity;

  /// Reads infinity as the power of two that it stands in for, which is how rounding treats it.
  double magnitude(Bits code) const {
    const Bits one = Bits{1} << mantissa_bits;
    const auto exponent = static_cast<int>(code / one);
    return std::ldexp(static_cast<double>(code % one + (exponent > 0 ? one : 0)),
                      std::max(exponent, 1) - bias - mantissa_bits);
  }

  double decode(Bits bits) const {
    const Bits code = bits & (sign - 1);
    if (code > top) return kNan;
    const double value = code == top && has_infinity ? kInfinity : magnitude(code);
    return (bits & sign) != 0 ? -value : value;
  }

  Bits encode(double value) const {
    if (std::isnan(value)) return sign - 1;
    Bits low = 0;
    Bits high = top;
    while (high - low > 1) {
      const Bits middle = (low + high) / 2;
      (magnitude(middle) <= std::abs(value) ? low : high) = middle;
    }
    const double tie = (magnitude(low) + magnitude(high)) / 2;
    const bool up = std::abs(value) > tie || (std::abs(value) == tie && high % 2 == 0);
    return (up ? high : low) | (std::signbit(value) ? sign : 0);
  }
};

Narrow narrow(DType dtype) {
  if (dtype == DType::BFloat16) return {7, 127, 0x8000, 0x7F80, true};
  if (dtype == DType::Float16) return {10, 15, 0x8000, 0x7C00, true};
  return {3, 7, 0x80, 0x7E, false};
}

template <class T>
T combine(ReduceType op, T a, T b) {
  if (op == ReduceType::Max || op == ReduceType::Min) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    return a_is_less == (op == ReduceType::Min) ? a : b;
  }
  using Wrapping = std::conditional_t<std::is_integral_v<T>, Bits, T>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  return static_cast<T>(op == ReduceType::Prod ? x * y : x + y);
}

/// Combines adjacent pairs, carries an odd last one up, and repeats.
template <class T>
T tree(ReduceType op, std::vector<T> level) {
  for (std::size_t count = level.size(); count > 1; count = (count + 1) / 2) {
    for (std::size_t i = 0; i < count; i += 2) {
      level[i / 2] = i + 1 < count ? combine(op, level[i], level[i + 1]) : level[i];
    }
  }
  return level.front();
}

/// (before + own) + after, where each arm is summed from its tip toward the owner.
template <class T>
T path(ReduceType op, const std::vector<T>& values, int owner, int before) {
  const auto size = static_cast<int>(values.size());
  const auto chain = [&](int from, int to, int step) {
    T sum = values[(from + size) % size];
    while (from != to) {
      from += step;
      sum = combine(op, sum, values[(from + size) % size]);
    }
    return sum;
  };
  const int after = size - 1 - before;
  const T sum = chain(owner - before, owner, +1);
  return after == 0 ? sum : combine(op, sum, chain(owner + after, owner + 1, -1));
}

}  // namespace

double decode(DType dtype, Bits bits) {
  if (dtype == DType::Float64) return std::bit_cast<double>(bits);
  if (dtype == DType::Float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return narrow(dtype).decode(bits);
}

Bits encode(DType dtype, double value) {
  if (dtype == DType::Float64) return std::bit_cast<Bits>(value);
  if (dtype == DType::Float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return narrow(dtype).encode(value);
}

Bits encode_fp4(double value) { return Narrow{1, 1, 0x8, 0x7, false}.encode(value); }

bool same(DType dtype, Bits a, Bits b) {
  return a == b ||
         (is_floating(dtype) && std::isnan(decode(dtype, a)) && std::isnan(decode(dtype, b)));
}

Bits reduce(DType dtype, ReduceType op, const std::vector<Bits>& by_rank, Topology topology,
            int owner) {
  const auto size = static_cast<int>(by_rank.size());
  const auto fold = [&](const auto& widen) {
    std::vector<decltype(widen(0))> values(size);
    std::ranges::transform(by_rank, values.begin(), widen);
    if (topology == Topology::Direct) return tree(op, values);
    return path(op, values, owner, topology == Topology::Ring ? size / 2 : owner);
  };
  const int divisor = op == ReduceType::Mean ? size : 1;
  if (dtype == DType::Float64) {
    return encode(dtype, fold([&](Bits bits) { return decode(dtype, bits); }) / divisor);
  }
  if (is_floating(dtype)) {
    const float sum = fold([&](Bits bits) { return static_cast<float>(decode(dtype, bits)); });
    return encode(dtype, sum / static_cast<float>(divisor));
  }

  const int spare = 64 - 8 * element_size(dtype);
  const auto as_unsigned = [](Bits bits) { return bits; };
  const auto as_signed = [&](Bits bits) {
    return static_cast<std::int64_t>(bits << spare) >> spare;
  };
  const Bits result = dtype <= DType::Int64 ? fold(as_signed) : fold(as_unsigned);
  return dtype == DType::Bool ? std::min<Bits>(result, 1) : result << spare >> spare;
}

}  // namespace ttnn_ccl::test
