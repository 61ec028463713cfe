// A task has its part of an accumulator to itself wherever it can, as that allows whole vectors and
// a fixed order. Only the threads that share out an index over very short rows need atomics.
#include "runtime/update.hpp"

#include <algorithm>
#include <array>

#include "kernels/common/accumulate.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/threads.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::kLineBytes;

std::int64_t row_at(const UpdateRule& rule, const Share& share, std::int64_t entry) {
  return kernels::read_element<std::int64_t>(rule.index, share.index, entry);
}

void run_dense(const Update& update) {
  // Not a power of two, or the kernel's strands would compete for the same cache sets.
  constexpr std::int64_t kTile = std::int64_t{33} << 10;
  const UpdateRule& rule = update.rule;
  const auto accumulate = active_kernels().accumulate_for(rule);
  std::int64_t tiles = 0;
  std::int64_t traffic = 0;
  for (const Total& total : update.totals) {
    const std::int64_t count = total.rows.size() * rule.width;
    tiles = std::max(tiles, ceil_div(count, kTile));
    traffic += count * (2 * element_size(rule.total) + total.shares * element_size(rule.values));
  }
  parallel_for(std::ssize(update.totals) * tiles, traffic, [&](std::int64_t task) {
    const Total& total = update.totals[task / tiles];
    const Range tile = slice_of(total.rows.size() * rule.width, kTile, task % tiles);
    const std::int64_t first = total.rows.begin * rule.width + tile.begin;
    std::array<const std::byte*, kMaxDevices> sources;
    for (int i = 0; i < total.shares; ++i) {
      sources[i] = update.shares[total.share(i)].values + first * element_size(rule.values);
    }
    accumulate({total.data + tile.begin * element_size(rule.total), sources.data(), total.shares,
                tile.size(), total.restarts ? &rule.start : nullptr});
  });
}

/// Calls `take(values, from, to)` for part `part` of the entries of each share that name a row of
/// `total`. The rows begin at element `from` of `values`, and at element `to` of the total.
template <class Take>
void for_rows(const Update& update, const Total& total, int part, int parts, const Take& take) {
  const UpdateRule& rule = update.rule;
  for (int i = 0; i < total.shares; ++i) {
    const Share& share = update.shares[total.share(i)];
    const Range entries = chunk_of(share.rows, parts, part);
    for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
      const std::int64_t row = row_at(rule, share, entry);
      if (!total.rows.contains(row)) continue;
      take(share.values, entry * rule.width, (row - total.rows.begin) * rule.width);
    }
  }
}

void run_indexed(const Update& update) {
  const UpdateRule& rule = update.rule;
  const auto accumulate = active_kernels().accumulate_for(rule);
  const std::int64_t total_size = element_size(rule.total);
  const std::int64_t value_size = element_size(rule.values);
  std::int64_t traffic = 0;
  for (const Share& share : update.shares) {
    traffic += share.rows * std::max(rule.width * (2 * total_size + value_size), kLineBytes);
  }
  const auto totals = std::ssize(update.totals);
  const auto parts = static_cast<int>(ceil_div(threads_for(traffic), totals));
  // An atomic costs about as much as two short rows that a thread has to itself.
  const bool is_atomic = !rule.keeps_order && 2 * rule.width <= parts;
  const auto combine = is_floating(rule.total) ? kernels::combine_element<float>
                                               : kernels::combine_element<std::int64_t>;

  parallel_for(totals * parts, traffic, [&](std::int64_t task) {
    const Total& total = update.totals[task / parts];
    const auto part = static_cast<int>(task % parts);
    if (is_atomic) {
      for_rows(update, total, part, parts, [&](const std::byte* values, auto from, auto to) {
        for (std::int64_t i = 0; i < rule.width; ++i) {
          combine(rule, total.data, to + i, values, from + i);
        }
      });
      return;
    }
    const Range own = slice_of(rule.width, round_up(ceil_div(rule.width, parts), kLineBytes), part);
    if (own.size() == 0) return;
    for_rows(update, total, 0, 1, [&](const std::byte* values, auto from, auto to) {
      const std::byte* const source = values + (from + own.begin) * value_size;
      accumulate({total.data + (to + own.begin) * total_size, &source, 1, own.size(), nullptr});
    });
  });
}

}  // namespace

void check_indices(const Update& update) {
  for (const Share& share : update.shares) {
    for (std::int64_t entry = 0; entry < share.rows; ++entry) {
      const std::int64_t row = row_at(update.rule, share, entry);
      if (row < 0 || row >= update.rule.rows) fail_bad_index(row, update.rule.rows, "");
    }
  }
}

void run(const Update& update) { update.rule.is_indexed ? run_indexed(update) : run_dense(update); }

}  // namespace ttnn_ccl::cpu
