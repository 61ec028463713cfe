// One update of a reducer's accumulators, as the CPU and the GPU both take it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"
#include "core/shape.hpp"

namespace ttnn_ccl {

/// What one device gives: rows of values and, in an indexed update, the row that each goes to.
struct Share {
  const std::byte* values = nullptr;
  const std::byte* index = nullptr;
  std::int64_t rows = 0;
};

/// One device's accumulator, and the shares that it takes in.
struct Total {
  std::byte* data = nullptr;
  Range rows;  ///< Those of the reducer's rows that it holds.
  std::int16_t first_share = 0;
  std::int16_t share_stride = 1;
  std::int16_t shares = 0;
  bool restarts = false;  ///< Takes the update's start in place of what it holds. Not if indexed.

  constexpr int share(int which) const { return first_share + which * share_stride; }
};

/// A value for either kind of accumulator.
struct Number {
  float real = 0;
  std::int64_t integer = 0;
};

/// The part of an update that all devices have in common. Floats are combined in float32, a tree
/// over the shares first, and rounded once. Integers wrap.
struct UpdateRule {
  ReduceType op = ReduceType::Sum;
  DType total = DType::Float32;
  DType values = DType::Float32;
  DType index = DType::Int64;
  bool is_indexed = false;
  /// Rows that collide must be combined in the order of the index, so that replicas stay equal.
  bool keeps_order = false;
  /// A GPU's dense updates take turns in direction, so that each begins on what L2 still holds.
  bool descends = false;
  std::int64_t rows = 0;   ///< Of the whole reducer.
  std::int64_t width = 0;  ///< The elements in a row.
  Number start;
};

/// Where a GPU reports an index that is out of range, in memory that the host can read.
struct BadIndex {
  std::int64_t index = 0;
  std::int64_t rows = 0;
  std::uint32_t is_set = 0;
};

}  // namespace ttnn_ccl
