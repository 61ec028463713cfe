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

constexpr std::int64_t kTileBytes = std::int64_t{32} << 10;
constexpr std::int64_t kMaxRunBytes = 4096;  // Longer runs are as good as dense.

bool gathers(const Launch& launch) {
  return launch.program->key().collective == Collective::AllGather;
}

template <class SomeChunk>
auto& whole_window(const Launch& launch, SomeChunk& chunk) {
  return gathers(launch) ? chunk.output : chunk.input;
}

std::int64_t whole_count(const Launch& launch, int group) {
  std::int64_t count = 0;
  for (const Chunk& chunk : launch.chunks_of(group)) count += chunk.count;
  return count;
}

/// How many of a window's elements lie before element `at` of the whole.
std::int64_t count_before(const Window& window, std::int64_t at) {
  return at / window.stride * window.run +
         std::clamp<std::int64_t>(at % window.stride - window.offset, 0, window.run);
}

/// Copies between the parts and `tile`, which holds the elements `range` of the whole.
void move_parts(const Launch& launch, int group, Range range, std::byte* tile) {
  for (int rank = 0; rank < launch.groups.size; ++rank) {
    Chunk chunk = launch.chunks_of(group)[rank];
    if (chunk.count == 0) continue;
    Window& window = whole_window(launch, chunk);
    const Range own{count_before(window, range.begin), count_before(window, range.end)};
    window.offset -= range.begin;
    Transfer transfer(active_kernels(), launch.dtype, {});
    transfer.add_source(Buffer::Input, gathers(launch) ? launch.input(group, rank) : tile);
    transfer.add_destination(Buffer::Output, gathers(launch) ? tile : launch.output(group, rank));
    transfer.run(chunk, own, /*stream=*/false);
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
  const std::int64_t tile_length = kTileBytes / element_size(launch.dtype);
  std::array<std::int64_t, kMaxDevices> counts;
  std::int64_t tiles = 0;
  for (int group = 0; group < launch.groups.count; ++group) {
    counts[group] = whole_count(launch, group);
    tiles = std::max(tiles, ceil_div(counts[group], tile_length));
  }
  parallel_for(launch.groups.count * tiles, launch.traffic, [&](std::int64_t task) {
    const auto group = static_cast<int>(task / tiles);
    const std::int64_t count = counts[group];
    alignas(kernels::cpu::kLineBytes) std::array<std::byte, kTileBytes> tile;
    const Range range = slice_of(count, tile_length, task % tiles);
    FlowTransfer transfer(launch, group, launch.program->flows().front());
    if (gathers(launch)) {
      move_parts(launch, group, range, tile.data());
      transfer.add_source(Buffer::Staging, tile.data());
      transfer.add_outputs();
      transfer.run(Chunk::whole(count), range, writes_past_cache(launch));
    } else {
      transfer.add_inputs();
      transfer.add_destination(Buffer::Staging, tile.data());
      transfer.run(Chunk::whole(count), range, /*stream=*/false);
      move_parts(launch, group, range, tile.data());
    }
  });
}

}  // namespace ttnn_ccl::cpu
