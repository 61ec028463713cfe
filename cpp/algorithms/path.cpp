#include "algorithms/path.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "algorithms/builder.hpp"

namespace ttnn_ccl {
namespace {

struct Arm {
  int owner;
  int direction;
  int length;
  int group_size;

  int rank_at(int distance) const {
    return (owner + direction * distance + group_size) % group_size;
  }
};

/// Sums the arm's inputs from its tip inward. Returns the slot in which the owner finds the sum.
Location reduce_along(Builder& builder, const Arm& arm) {
  std::optional<Location> sum;
  for (int stage = 0; stage < arm.length; ++stage) {
    const int rank = arm.rank_at(arm.length - stage);
    std::vector<Location> sources{Builder::input(rank)};
    if (sum) sources.insert(sources.begin(), *sum);
    const int next = arm.rank_at(arm.length - stage - 1);
    sum = builder.new_slot(next, sum ? Buffer::Partial : Buffer::Staging);
    builder.reduce(rank, stage, arm.owner, std::move(sources), {*sum});
  }
  return sum.value_or(Location{});
}

/// Hands the chunk from `slot`, which the owner filled in `stage`, out to the arm's tip.
void spread_along(Builder& builder, const Arm& arm, Location slot, int stage) {
  for (int distance = 1; distance <= arm.length; ++distance) {
    const int rank = arm.rank_at(distance);
    std::vector<Location> destinations{Builder::output(rank)};
    if (distance < arm.length) destinations.push_back(builder.new_slot(arm.rank_at(distance + 1)));
    builder.reduce(rank, stage + distance, arm.owner, {slot}, destinations);
    slot = destinations.back();
  }
}

void add_chunk(Builder& builder, Collective collective, const Arm& before, const Arm& after) {
  const int owner = before.owner;
  std::vector<Location> sources{Builder::input(owner)};
  int stage = 0;
  if (collective != Collective::AllGather) {
    if (before.length > 0) sources.insert(sources.begin(), reduce_along(builder, before));
    if (after.length > 0) sources.push_back(reduce_along(builder, after));
    stage = std::max(before.length, after.length);
  }

  std::vector<Arm> outward;
  std::vector<Location> destinations{Builder::output(owner)};
  for (const Arm& arm : {before, after}) {
    if (collective == Collective::ReduceScatter || arm.length == 0) continue;
    outward.push_back(arm);
    destinations.push_back(builder.new_slot(arm.rank_at(1)));
  }
  builder.reduce(owner, stage, owner, std::move(sources), destinations);
  for (std::size_t i = 0; i < outward.size(); ++i) {
    spread_along(builder, outward[i], destinations[i + 1], stage);
  }
}

}  // namespace

Program build_path(const ProgramKey& key, const std::function<int(int)>& ranks_before) {
  Builder builder(key);
  for (int owner = 0; owner < key.size; ++owner) {
    const int before = ranks_before(owner);
    add_chunk(builder, key.collective, {owner, -1, before, key.size},
              {owner, +1, key.size - 1 - before, key.size});
  }
  return std::move(builder).finish();
}

}  // namespace ttnn_ccl
