// Direct links, staged: every rank reaches every other, and all sums are in tree order.
//
// What one rank needs is pushed into that rank's slot. What all need is published once, in a slot
// of the sender, and read from there.
//
//                          hops   on a link
//   all_gather             1      1 chunk
//   reduce_scatter         1      1 chunk
//   all_reduce, two-shot   2      2 chunks: each rank sums its own chunk and publishes it
//   all_reduce, one-shot   1      the whole tensor: each rank sums everything
#include <utility>

#include "algorithms/algorithms.hpp"
#include "algorithms/builder.hpp"

namespace ttnn_ccl {
namespace {

Program build_one_shot(const ProgramKey& key) {
  Builder builder(key);
  std::vector<Location> published;
  for (int rank = 0; rank < key.size; ++rank) {
    published.push_back(builder.new_slot(rank));
    builder.reduce(rank, 0, 0, {Builder::input(rank)}, {published.back()});
  }
  for (int rank = 0; rank < key.size; ++rank) {
    std::vector<Location> sources = published;
    sources[rank] = Builder::input(rank);
    builder.reduce(rank, 1, 0, std::move(sources), {Builder::output(rank)});
  }
  return std::move(builder).finish();
}

/// Brings every rank's copy of the owner's chunk to the owner, and returns them in rank order.
std::vector<Location> collect(Builder& builder, int owner, int group_size) {
  std::vector<Location> copies;
  for (int rank = 0; rank < group_size; ++rank) {
    copies.push_back(rank == owner ? Builder::input(rank) : builder.new_slot(owner));
    if (rank != owner) builder.reduce(rank, 0, owner, {Builder::input(rank)}, {copies.back()});
  }
  return copies;
}

}  // namespace

Program build_direct(const ProgramKey& key) {
  if (key.algorithm == Algorithm::OneShot && key.size > 1) return build_one_shot(key);

  const bool reduces = key.collective != Collective::AllGather;
  const bool publishes = key.collective != Collective::ReduceScatter && key.size > 1;
  const int stage = reduces ? 1 : 0;
  Builder builder(key);
  for (int owner = 0; owner < key.size; ++owner) {
    auto sources = reduces ? collect(builder, owner, key.size) : std::vector{Builder::input(owner)};
    std::vector<Location> destinations{Builder::output(owner)};
    if (publishes) destinations.push_back(builder.new_slot(owner));
    builder.reduce(owner, stage, owner, std::move(sources), destinations);
    for (int rank = 0; publishes && rank < key.size; ++rank) {
      if (rank == owner) continue;
      builder.reduce(rank, stage + 1, owner, {destinations.back()}, {Builder::output(rank)});
    }
  }
  return std::move(builder).finish();
}

}  // namespace ttnn_ccl
