#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace ttnn_ccl {

enum class DType : std::uint8_t {
  Float8E4M3,
  BFloat16,
  Float16,
  Float32,
  Float64,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Bool,
  // Every other type, by its size. These can be moved but not reduced.
  Bytes1,
  Bytes2,
  Bytes4,
  Bytes8,
  Bytes16,
};

enum class ReduceType : std::uint8_t { Sum, Mean, Max, Min, Prod };

int element_size(DType dtype);

/// The size of a partial result: floats narrower than float32 are reduced in float32.
int accumulator_size(DType dtype);

inline bool is_floating(DType dtype) { return dtype <= DType::Float64; }
inline bool is_reducible(DType dtype) { return dtype <= DType::Bool; }

/// Throws, in the name of `op`, unless `reduction` is defined for `dtype`.
void check_reducible(std::string_view op, DType dtype, ReduceType reduction);

std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, ReduceType op);

}  // namespace ttnn_ccl
