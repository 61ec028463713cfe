// Tiled execution: a thread takes a tile of a chunk and computes the chunk's flow on it. What the
// program passes from device to device stays in registers, so each byte is read and written once.
#include <algorithm>

#include "runtime/cpu/executors.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/threads.hpp"
#include "runtime/cpu/transfer.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::kLineBytes;

// Beyond this the outputs would not stay in the cache, and reading their old lines is a waste.
constexpr std::int64_t kMinStreamedTraffic = std::int64_t{24} << 20;

/// Long tiles suit the prefetcher. Where chunks interleave in short rows, short tiles let the next
/// chunk find the shared pages and lines still cached.
std::int64_t tile_count(const Launch& launch) {
  constexpr std::int64_t kLongTile = std::int64_t{64} << 10;
  constexpr std::int64_t kShortTile = std::int64_t{2} << 10;
  const std::int64_t size = element_size(launch.dtype);
  std::int64_t tiles = 1;
  for (const Chunk& chunk : launch.chunks) {
    const std::int64_t run = std::min(chunk.input.run, chunk.output.run);
    const std::int64_t tile = std::clamp(run * size, kShortTile, kLongTile);
    tiles = std::max(tiles, ceil_div(chunk.count * size, tile));
  }
  return tiles;
}

/// Tiles end on the ends of rows where those are short, and else on cache lines.
Range tile_of(const Chunk& chunk, std::int64_t tile, std::int64_t tiles) {
  if (tiles == 1 || chunk.count == 0) return {0, chunk.count};
  const std::int64_t length = ceil_div(chunk.count, tiles);
  const std::int64_t run = std::min(chunk.input.run, chunk.output.run);
  return slice_of(chunk.count, round_up(length, run <= length ? run : kLineBytes), tile);
}

class TiledExecutor final : public Executor {
 public:
  void run(const Launch& launch) override {
    const auto& kernels = active_kernels();
    const int size = launch.groups.size;
    const auto reduction = kernels::make_reduction(launch.dtype, launch.op, size);
    const bool stream = launch.traffic >= kMinStreamedTraffic;
    const int chunks = launch.chunks_per_group();
    const std::int64_t tiles = tile_count(launch);

    parallel_for(launch.groups.count * tiles * chunks, launch.traffic, [&](std::int64_t task) {
      const auto group = static_cast<int>(task / chunks / tiles);
      const Chunk& chunk = launch.chunks_of(group)[task % chunks];
      const Flow& flow = launch.program->flows()[task % chunks];
      const Range elements = tile_of(chunk, task / chunks % tiles, tiles);
      if (elements.size() == 0) return;

      Transfer transfer(kernels, launch.dtype, {reduction, flow.order, flow.rising});
      for (int i = 0; i < flow.sources; ++i) {
        transfer.add_source(Buffer::Input, launch.input(group, flow.source_rank(i, size)));
      }
      for (int i = 0; i < flow.receivers; ++i) {
        transfer.add_destination(Buffer::Output, launch.output(group, flow.first_receiver + i));
      }
      transfer.run(chunk, elements, stream);
    });
  }
};

}  // namespace

std::unique_ptr<Executor> make_tiled_executor() { return std::make_unique<TiledExecutor>(); }

}  // namespace ttnn_ccl::cpu
