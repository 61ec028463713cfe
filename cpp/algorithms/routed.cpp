// The collectives that only deliver: each chunk has one sender, and goes to one rank or to all.
//
// It takes the shortest way. Over direct links that is one hop. On a ring or a line, the ranks in
// between forward it, and keep a copy if it is for them too.
#include <algorithm>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "algorithms/builder.hpp"
#include "core/error.hpp"

namespace ttnn_ccl {
namespace {

/// The hops from `from` to `to` along a ring or a line; negative if they go down.
int way(const ProgramKey& key, int from, int to) {
  if (key.algorithm == Algorithm::Line) return to - from;
  const int up = (to - from + key.size) % key.size;
  // To the opposite rank both ways are as long, so the senders take turns.
  return 2 * up + from % 2 <= key.size ? up : up - key.size;
}

void deliver(Builder& builder, const ProgramKey& key, int chunk) {
  const auto sender = static_cast<int>(contributors(key, chunk).begin);
  const Range to = receivers(key, chunk);
  const auto own_output = [&](int rank) {
    return to.contains(rank) ? std::vector{Builder::output(rank)} : std::vector<Location>{};
  };
  std::vector<Location> first_step = own_output(sender);

  if (key.algorithm == Algorithm::Direct) {
    const bool leaves = to.size() > 1 || to.begin != sender;
    if (leaves)
      first_step.push_back(builder.new_slot(to.size() > 1 ? sender : static_cast<int>(to.begin)));
    builder.reduce(sender, 0, chunk, {Builder::input(sender)}, first_step);
    for (auto rank = static_cast<int>(to.begin); rank < to.end; ++rank) {
      if (rank != sender) builder.reduce(rank, 1, chunk, {first_step.back()}, own_output(rank));
    }
    return;
  }

  struct Arm {
    int direction;
    int length;
    Location slot;
  };
  const auto rank_at = [&](int hops) { return (sender + hops + key.size) % key.size; };
  std::vector<Arm> arms;
  for (const int direction : {-1, +1}) {
    int length = 0;
    for (auto rank = static_cast<int>(to.begin); rank < to.end; ++rank) {
      length = std::max(length, direction * way(key, sender, rank));
    }
    if (length == 0) continue;
    arms.push_back({direction, length, builder.new_slot(rank_at(direction))});
    first_step.push_back(arms.back().slot);
  }
  builder.reduce(sender, 0, chunk, {Builder::input(sender)}, first_step);
  for (auto [direction, length, slot] : arms) {
    for (int hops = 1; hops <= length; ++hops) {
      std::vector<Location> destinations = own_output(rank_at(direction * hops));
      if (hops < length) destinations.push_back(builder.new_slot(rank_at(direction * (hops + 1))));
      builder.reduce(rank_at(direction * hops), hops, chunk, {slot}, destinations);
      slot = destinations.back();
    }
  }
}

int longest_way(const ProgramKey& key) {
  if (key.algorithm == Algorithm::Direct) return 1;
  return key.algorithm == Algorithm::Ring ? key.size / 2 : key.size - 1;
}

}  // namespace

Program build_routed(const ProgramKey& key) {
  constexpr int kMaxForwardingRanks = 64;  // That program has about N^3 / 4 steps.
  if (key.collective == Collective::AllToAll && key.algorithm != Algorithm::Direct &&
      key.size > kMaxForwardingRanks) {
    fail("all_to_all: a group of ", key.size, " is too large for a ring or a line; use at most ",
         kMaxForwardingRanks, " devices, or Topology.Direct");
  }
  Builder builder(key);
  for (int chunk = 0; chunk < chunk_count(key); ++chunk) deliver(builder, key, chunk);
  if (key.collective != Collective::AllToAll) builder.handshake(longest_way(key));
  return std::move(builder).finish();
}

}  // namespace ttnn_ccl
