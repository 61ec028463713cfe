#include "core/dtype.hpp"

#include <algorithm>
#include <array>
#include <ostream>

#include "core/error.hpp"

namespace ttnn_ccl {
namespace {

struct Traits {
  const char* name;
  int size;
};

// In the order of DType.
constexpr auto kTraits = std::to_array<Traits>({
    {"float8_e4m3fn", 1},
    {"bfloat16", 2},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"bool", 1},
    {"a 1-byte opaque type", 1},
    {"a 2-byte opaque type", 2},
    {"a 4-byte opaque type", 4},
    {"an 8-byte opaque type", 8},
    {"a 16-byte opaque type", 16},
});
static_assert(kTraits.size() == static_cast<std::size_t>(DType::Bytes16) + 1);

}  // namespace

int element_size(DType dtype) { return kTraits[static_cast<int>(dtype)].size; }

int accumulator_size(DType dtype) {
  return is_floating(dtype) ? std::max(element_size(dtype), 4) : element_size(dtype);
}

void check_reducible(std::string_view op, DType dtype, ReduceType reduction) {
  if (!is_reducible(dtype)) {
    fail(op, ": the dtype, ", dtype, ", can be moved but not reduced; ",
         "convert it to a real float or an integer");
  }
  if (reduction == ReduceType::Mean && !is_floating(dtype)) {
    fail(op, ": Mean is not defined for ", dtype, "; use Sum, or a floating-point dtype");
  }
}

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << kTraits[static_cast<int>(dtype)].name;
}

std::ostream& operator<<(std::ostream& out, ReduceType op) {
  constexpr std::array kNames{"Sum", "Mean", "Max", "Min", "Prod"};
  return out << kNames[static_cast<int>(op)];
}

}  // namespace ttnn_ccl
