// Gathers and scatters on an inner dim, where the devices' parts take turns in each row of the
// whole tensor. Nearly all traffic is on the side of the wholes, so a task takes a tile of those,
// and moves it as it would on dim 0. Only a copy of the tile, in the cache, is cut into the parts'
// short rows.
#include <algorithm>
#include <array>

#include "runtime/cpu/flows.hpp"
#include "runtime/cpu/threads.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::kLineBytes;
using kernels::cpu::Operand;

constexpr std::int64_t kTileBytes = std::int64_t{16} << 10;
constexpr std::int64_t kMaxRunBytes = 4096;  // Longer runs are as good as dense.

bool gathers(const Launch& launch) {
  return launch.program->key().collective == Collective::AllGather;
}

const Window& whole_window(const Launch& launch, const Chunk& chunk) {
  return gathers(launch) ? chunk.output : chunk.input;
}

struct Whole {
  std::int64_t count;
  std::int64_t row_length;
};

Whole whole_of(const Launch& launch, int group) {
  Whole whole{};
  for (const Chunk& chunk : launch.chunks_of(group)) {
    whole.count += chunk.count;
    if (chunk.count > 0) whole.row_length = whole_window(launch, chunk).stride;
  }
  return whole;
}

/// Copies between the dense parts and `tile`, which holds the elements `range` of the whole.
void move_parts(const Launch& launch, int group, std::int64_t row_length, Range range,
                std::byte* tile) {
  const std::int64_t size = element_size(launch.dtype);
  const bool to_tile = gathers(launch);
  const auto copy = active_kernels().copy;
  for (std::int64_t at = range.begin; at < range.end;) {
    const auto [row, column, rows, width] = first_patch({at, range.end}, row_length);
    for (int rank = 0; rank < launch.groups.size; ++rank) {
      const Chunk& chunk = launch.chunks_of(group)[rank];
      const Window& own = whole_window(launch, chunk);
      const Range columns{std::max(column, own.offset),
                          std::min(column + width, own.offset + own.run)};
      if (chunk.count == 0 || columns.begin >= columns.end) continue;
      std::byte* const part = to_tile ? launch.input(group, rank) : launch.output(group, rank);
      const Operand in_part{part + (row * own.run + columns.begin - own.offset) * size,
                            own.run * size};
      const Operand in_tile{tile + (row * row_length + columns.begin - range.begin) * size,
                            row_length * size};
      copy({to_tile ? &in_part : &in_tile, to_tile ? &in_tile : &in_part, 1, 1, rows,
            columns.size() * size, /*stream=*/false});
    }
    at += rows * width;
  }
}

}  // namespace

bool is_interleaved(const Launch& launch) {
  const ProgramKey& key = launch.program->key();
  const bool sums_alike =
      key.collective == Collective::ReduceScatter && key.algorithm == Algorithm::Direct;
  if (key.size == 1 || !(gathers(launch) || sums_alike)) return false;
  return std::ranges::all_of(launch.chunks, [&](const Chunk& chunk) {
    const Window& window = whole_window(launch, chunk);
    return chunk.count == 0 ||
           (window.run < window.stride && window.run * element_size(launch.dtype) < kMaxRunBytes);
  });
}

void run_interleaved(const Launch& launch) {
  const std::int64_t size = element_size(launch.dtype);
  std::array<Whole, kMaxDevices> wholes;
  std::int64_t longest = 0;
  for (int group = 0; group < launch.groups.count; ++group) {
    wholes[group] = whole_of(launch, group);
    longest = std::max(longest, wholes[group].count);
  }
  if (longest == 0) return;
  // Each thread gets as many tiles as the next, and all are of one length.
  const std::int64_t tiles =
      round_up(ceil_div(longest * size, kTileBytes), threads_for(launch.traffic));
  const std::int64_t tile_length = round_up(ceil_div(longest * size, tiles), kLineBytes) / size;
  parallel_for(launch.groups.count * tiles, launch.traffic, [&](std::int64_t task) {
    const auto group = static_cast<int>(task / tiles);
    const auto [count, row_length] = wholes[group];
    alignas(kLineBytes) std::array<std::byte, kTileBytes> tile;
    const Range range = slice_of(count, tile_length, task % tiles);
    FlowTransfer transfer(launch.dtype, launch.op, launch.groups.size,
                          launch.program->flows().front());
    if (gathers(launch)) {
      move_parts(launch, group, row_length, range, tile.data());
      transfer.add_source(Buffer::Staging, tile.data());
      transfer.add_outputs(launch.of_group(launch.outputs, group));
      transfer.run(Chunk::whole(count), range, writes_past_cache(launch));
    } else {
      transfer.add_inputs(launch.of_group(launch.inputs, group));
      transfer.add_destination(Buffer::Staging, tile.data());
      transfer.run(Chunk::whole(count), range, /*stream=*/false);
      move_parts(launch, group, row_length, range, tile.data());
    }
  });
}

}  // namespace ttnn_ccl::cpu
