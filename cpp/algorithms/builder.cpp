#include "algorithms/builder.hpp"

#include <algorithm>
#include <utility>

namespace ttnn_ccl {

Builder::Builder(const ProgramKey& key) : key_(key), stages_(key.size), writers_(key.size) {}

Location Builder::new_slot(int rank, Buffer buffer) {
  writers_[rank].emplace_back();
  return {buffer, rank, static_cast<int>(writers_[rank].size()) - 1};
}

// Waiting in the very next stage keeps a pair's waits in the order of its signals.
void Builder::order(int from, int to, int stage) {
  if (from == to) return;
  stages_[from][stage].signals.insert(to);
  stages_[to][stage + 1].waits.insert(from);
}

void Builder::reduce(int rank, int stage, int chunk, std::vector<Location> sources,
                     std::vector<Location> destinations) {
  const auto visit = [&](int owner) {
    order(owner, rank, 0);
    order(rank, owner, stage);
  };
  for (const Location& source : sources) {
    if (source.is_slot()) {
      const Writer writer = writers_[source.rank][source.slot];
      order(writer.rank, rank, writer.stage);
    } else {
      visit(source.rank);
    }
  }
  for (const Location& destination : destinations) {
    if (destination.is_slot()) {
      writers_[destination.rank][destination.slot] = {rank, stage};
    } else {
      visit(destination.rank);
    }
  }
  stages_[rank][stage].steps.push_back(
      {.chunk = chunk, .sources = std::move(sources), .destinations = std::move(destinations)});
}

void Builder::handshake(int hops) {
  for (int rank = 0; rank < key_.size; ++rank) {
    for (int peer = 0; peer < key_.size; ++peer) {
      for (int stage = 0; stage < hops && linked(key_, rank, peer); ++stage) {
        order(rank, peer, stage);
      }
    }
  }
}

Program Builder::finish() && {
  Program program{.key = key_};
  for (int rank = 0; rank < key_.size; ++rank) {
    program.slots = std::max(program.slots, static_cast<int>(writers_[rank].size()));
    std::vector<Step>& steps = program.steps.emplace_back();
    const auto synchronise = [&](StepKind kind, const std::set<int>& peers) {
      if (!peers.empty()) steps.push_back({.kind = kind, .peers = {peers.begin(), peers.end()}});
    };
    for (auto& [index, stage] : stages_[rank]) {
      synchronise(StepKind::Wait, stage.waits);
      std::ranges::move(stage.steps, std::back_inserter(steps));
      synchronise(StepKind::Signal, stage.signals);
    }
  }
  return program;
}

}  // namespace ttnn_ccl
