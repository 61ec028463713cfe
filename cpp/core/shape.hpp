#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.hpp"

namespace ttnn_ccl {

using Shape = std::vector<std::int64_t>;

/// The product of `dims`. Throws OutOfMemoryError if it overflows.
std::int64_t volume(std::span<const std::int64_t> dims);

/// The bytes of a dense tensor. Throws OutOfMemoryError beyond any address space.
std::int64_t byte_size(std::span<const std::int64_t> dims, DType dtype);

std::string to_string(std::span<const std::int64_t> dims);

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The half-open interval [begin, end).
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  constexpr bool contains(std::int64_t index) const { return begin <= index && index < end; }
};

/// Slice `index` of [0, total) cut into slices of `length`. Slices past the end are empty.
constexpr Range slice_of(std::int64_t total, std::int64_t length, std::int64_t index) {
  return {std::min(index * length, total), std::min((index + 1) * length, total)};
}

/// Part `index` of `length` entries cut into `parts` as torch.chunk does, and then empty ones.
constexpr Range chunk_of(std::int64_t length, int parts, int index) {
  return slice_of(length, ceil_div(length, parts), index);
}

}  // namespace ttnn_ccl
