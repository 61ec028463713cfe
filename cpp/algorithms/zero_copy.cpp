// Direct links, where ranks reach each other's inputs and outputs. Rank c reduces chunk c in one
// step: it reads the contributors' inputs and writes the receivers' outputs. A chunk that is only
// copied is pushed by its sender in one step, or pulled by each receiver. Where ranks pull, only
// an all_reduce touches a peer's output.
//
// A link carries what it does in the staged program, but each byte of an output is written once,
// and there are no slots.
#include <utility>

#include "algorithms/algorithms.hpp"
#include "algorithms/builder.hpp"

namespace ttnn_ccl {
namespace {

std::vector<Location> shards(Buffer buffer, Range ranks) {
  std::vector<Location> locations;
  for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
    locations.push_back({buffer, rank});
  }
  return locations;
}

}  // namespace

Program build_zero_copy(const ProgramKey& key) {
  Builder builder(key);
  builder.handshake(1);
  for (int chunk = 0; chunk < chunk_count(key); ++chunk) {
    const Range from = contributors(key, chunk);
    const Range to = receivers(key, chunk);
    if (from.size() > 1 || !key.pulls) {
      const int rank = from.size() == 1 ? static_cast<int>(from.begin) : chunk;
      builder.reduce(rank, 1, chunk, shards(Buffer::Input, from), shards(Buffer::Output, to));
      continue;
    }
    for (const Location& output : shards(Buffer::Output, to)) {
      builder.reduce(output.rank, 1, chunk, shards(Buffer::Input, from), {output});
    }
  }
  return std::move(builder).finish();
}

}  // namespace ttnn_ccl
