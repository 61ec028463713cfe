// Copying and reducing, a cache line at a time. Included once for each instruction set.
#pragma once

#include "kernels/common/orders.hpp"
#include "kernels/cpu/vector.hpp"

namespace ttnn_ccl::kernels::cpu {

TTNN_INLINE std::byte* row_of(const Operand& operand, std::int64_t row) {
  return operand.data + row * operand.row_stride;
}

TTNN_INLINE void hand_out(const Block& block, std::int64_t row, std::int64_t at, const Line& line) {
  const Operand* const end = block.destinations + block.destination_count;
  if (block.stream) {
    for (const Operand* to = block.destinations; to != end; ++to) {
      stream_line(row_of(*to, row) + at, line);
    }
  } else {
    for (const Operand* to = block.destinations; to != end; ++to) {
      store_pack(row_of(*to, row) + at, line);
    }
  }
}

/// Rows of a line or more to one place in the cache. The last line of a row may overlap its others.
TTNN_INLINE void copy_to_one(const Operand source, const Operand destination, std::int64_t rows,
                             std::int64_t row_bytes) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* const from = row_of(source, row);
    std::byte* const to = row_of(destination, row);
    const auto copy_line = [&](std::int64_t at) TTNN_LAMBDA {
      __builtin_prefetch(from + at + kPrefetchBytes);
      __builtin_prefetch(to + at + kPrefetchBytes, 1);
      store_pack(to + at, load_pack<Line>(from + at));
    };
    for (std::int64_t at = 0; at < row_bytes - kLineBytes; at += kLineBytes) copy_line(at);
    copy_line(row_bytes - kLineBytes);
  }
}

/// The C library uses the CPU's string moves, which write whole lines without reading them first.
TTNN_INLINE void copy_long_rows(const Block& block) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    for (int i = 0; i < block.destination_count; ++i) {
      std::memmove(row_of(block.destinations[i], row), row_of(block.sources[0], row),
                   block.row_bytes);
    }
  }
}

static void copy(const Block& shared_block) {
  const Block block = shared_block;  // Stores of bytes could alias the original's fields.
  if (!block.stream && block.row_bytes >= kLongRowBytes) return copy_long_rows(block);
  if (block.destination_count == 1 && !block.stream && block.row_bytes >= kLineBytes) {
    return copy_to_one(block.sources[0], block.destinations[0], block.rows, block.row_bytes);
  }
  const std::int64_t whole_lines = block.row_bytes / kLineBytes * kLineBytes;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::byte* from = row_of(block.sources[0], row);
    for (std::int64_t at = 0; at < whole_lines; at += kLineBytes) {
      __builtin_prefetch(from + at + kPrefetchBytes);
      hand_out(block, row, at, load_pack<Line>(from + at));
    }
    for (int i = 0; whole_lines < block.row_bytes && i < block.destination_count; ++i) {
      std::memmove(row_of(block.destinations[i], row) + whole_lines, from + whole_lines,
                   block.row_bytes - whole_lines);
    }
  }
  if (block.stream) finish_streaming();
}

template <class Format, ReduceType kOp, Order kOrder>
static void reduce_lines_as(const Block block, const Recipe recipe) {
  constexpr std::int64_t kWidening = sizeof(WideLine<Format>) / kLineBytes;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::int64_t ahead = block.lookahead + row * block.row_bytes;
    for (std::int64_t at = 0; at < block.row_bytes; at += kLineBytes) {
      const auto fetch = [&](int first) TTNN_LAMBDA {
        return [&, first](int i) TTNN_LAMBDA {
          const std::byte* from = row_of(block.sources[first + i], row);
          if constexpr (kOrder == Order::Chains && kIsNarrow<Format>) {
            if ((recipe.partial_sources >> i & 1) != 0) {  // A step with any has one bundle.
              return load_pack<WideLine<Format>>(from + at * kWidening);
            }
          }
          __builtin_prefetch(block.sources[first + i].data + ahead + at);
          return load_line<Format>(from + at);
        };
      };
      WideLine<Format> value;
      if constexpr (kOrder == Order::Tree) {
        value = reduce_tree<kOp>(block.source_count, fetch);
      } else {
        value = reduce_chains<kOp>(block.source_count, recipe.rising, fetch);
      }
      if (!recipe.partial_result) {
        hand_out(block, row, at, round_line<Format>(divide(value, recipe.reduction.divisor)));
        continue;
      }
      for (int i = 0; i < block.destination_count; ++i) {
        store_pack(row_of(block.destinations[i], row) + at * kWidening, value);
      }
    }
  }
}

/// Two processes always come here, so their loop holds nothing that it need not.
template <class Format, ReduceType kOp>
static void reduce_pair(const Block block, const int divisor) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::byte* const left = row_of(block.sources[0], row);
    const std::byte* const right = row_of(block.sources[1], row);
    std::byte* const first = row_of(block.destinations[0], row);
    std::byte* const second =
        block.destination_count > 1 ? row_of(block.destinations[1], row) : nullptr;
    for (std::int64_t at = 0; at < block.row_bytes; at += kLineBytes) {
      __builtin_prefetch(left + at + kPrefetchBytes);
      __builtin_prefetch(right + at + kPrefetchBytes);
      __builtin_prefetch(first + at + kPrefetchBytes, 1);
      const auto value = combine<kOp>(load_line<Format>(left + at), load_line<Format>(right + at));
      const Line line = round_line<Format>(divide(value, divisor));
      store_pack(first + at, line);
      if (second != nullptr) store_pack(second + at, line);
    }
  }
}

static void reduce_lines(const Block& block, const Recipe& recipe) {
  visit_format(recipe.reduction.dtype, [&]<class Format>(Format) {
    visit_operator<Format>(recipe.reduction.op, [&](auto op) {
      constexpr ReduceType kOp = decltype(op)::value;
      if constexpr (kOp == ReduceType::Sum) {
        if (block.source_count == 2 && block.destination_count <= 2 && !block.stream &&
            recipe.partial_sources == 0 && !recipe.partial_result) {
          return reduce_pair<Format, kOp>(block, recipe.reduction.divisor);
        }
      }
      if constexpr (kOrderMatters<Format, kOp>) {
        if (recipe.order == Order::Tree) {
          return reduce_lines_as<Format, kOp, Order::Tree>(block, recipe);
        }
      }
      reduce_lines_as<Format, kOp, Order::Chains>(block, recipe);
    });
  });
  if (block.stream) finish_streaming();
}

}  // namespace ttnn_ccl::kernels::cpu
