#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/shape.hpp"

namespace ttnn_ccl {

/// Where a chunk lies in a shard: runs of `run` elements, `stride` apart, from `offset`.
/// Element k of the chunk is at offset + (k / run) * stride + k % run.
struct Window {
  std::int64_t offset = 0;
  std::int64_t run = 0;
  std::int64_t stride = 0;

  static constexpr Window dense(std::int64_t offset, std::int64_t count) {
    return {offset, count, count};
  }
  static constexpr Window rows(std::int64_t offset, std::int64_t rows, std::int64_t run,
                               std::int64_t stride) {
    return rows == 1 || run == stride ? dense(offset, rows * run) : Window{offset, run, stride};
  }

  bool operator==(const Window&) const = default;
};

/// What a program's chunk index means for one call. Of the two runs, one divides the other.
struct Chunk {
  std::int64_t count = 0;
  Window input;
  Window output;

  static constexpr Chunk whole(std::int64_t count) {
    return {count, Window::dense(0, count), Window::dense(0, count)};
  }

  /// Whether a copy between these two shards would write the very elements that it reads.
  bool is_in_place(const std::byte* from, const std::byte* to, std::int64_t element_bytes) const {
    return input.run == count && output.run == count &&
           from + input.offset * element_bytes == to + output.offset * element_bytes;
  }
};

/// `rows` rows of `width` elements, from (`row`, `column`).
struct Patch {
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t width;
};

/// The largest patch that `range` begins with, in rows of `row_length`. Any range is at most three:
/// the rest of a row, whole rows, and the start of a row.
constexpr Patch first_patch(Range range, std::int64_t row_length) {
  const std::int64_t column = range.begin % row_length;
  const std::int64_t width = std::min(row_length - column, range.size());
  return {range.begin / row_length, column, width == row_length ? range.size() / width : 1, width};
}

/// `count` elements in whole runs of `window`.
struct Rectangle {
  std::int64_t count;
  Window window;
};

/// The elements `range` of a window, a patch at a time.
inline std::vector<Rectangle> rectangles(const Window& window, Range range) {
  std::vector<Rectangle> parts;
  for (std::int64_t at = range.begin; at < range.end; at += parts.back().count) {
    const auto [row, column, rows, width] = first_patch({at, range.end}, window.run);
    const std::int64_t offset = window.offset + row * window.stride + column;
    parts.push_back({rows * width, Window::rows(offset, rows, width, window.stride)});
  }
  return parts;
}

/// Appends the `count` chunks into which an all_reduce cuts `elements`. Their length is a multiple
/// of 64, so that they start on cache lines. Ring and line sums depend on it.
inline void cut_flat(Range elements, int count, std::vector<Chunk>& chunks) {
  const std::int64_t length = round_up(ceil_div(elements.size(), count), 64);
  for (int index = 0; index < count; ++index) {
    const Range slice = slice_of(elements.size(), length, index);
    const Window window = Window::dense(elements.begin + slice.begin, slice.size());
    chunks.push_back({slice.size(), window, window});
  }
}

/// How the sources of a reduction are bracketed.
enum class Order : std::uint8_t {
  /// Adjacent pairs, level by level: ((a + b) + (c + d)) + e.
  Tree,
  /// Two running sums, added last: ((a + b) + c) + (d + e). This is what a ring or line computes.
  Chains,
};

/// All that a program does to one chunk, with the hops between devices taken out.
///
/// The sources are the inputs of `rising` ranks counting up from `first`, and then of the others
/// counting down from `first - 1`, modulo the group size. One source is a copy.
struct Flow {
  std::int16_t first = 0;
  std::int16_t rising = 1;
  std::int16_t sources = 1;
  std::int16_t first_receiver = 0;
  std::int16_t receivers = 1;
  Order order = Order::Tree;

  constexpr int source_rank(int index, int group_size) const {
    const int rank = index < rising ? first + index : first + rising - 1 - index + group_size;
    return rank < group_size ? rank : rank - group_size;
  }
};

}  // namespace ttnn_ccl
