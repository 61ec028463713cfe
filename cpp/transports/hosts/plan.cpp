// How the flows of a program cross hosts. Data reaches a host once, and keeps its bits.
//
// A flow brackets its sources as a binary tree. Each largest subtree whose ranks are all on one
// host is reduced there, and travels as one partial result. For direct links, those are the fewest
// aligned subtrees that cover the host's ranks. A subtree of one rank travels as it is.
//
// On a host with receivers, one of them is the *agent*: it gets the result, and the others copy it
// from its scratch memory. The ranks take turns at that, chunk by chunk.
//
// In one hop, each agent gets all terms, and computes the result itself. In two hops, one agent is
// the *owner*: it alone gets the terms, and sends the result to the other agents. That saves bytes
// where several hosts receive a chunk, so a long all_reduce or broadcast takes two.
#include "transports/hosts/plan.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <utility>

namespace ttnn_ccl::hosts {
namespace {

using Part = Plan::Part;
using Place = Plan::Place;
using Ranks = std::vector<int>;

// Up to these sizes, a second hop would take longer than the bytes that it saves.
constexpr std::int64_t kMaxOneHopBroadcastBytes = std::int64_t{256} << 10;
constexpr std::int64_t kMaxOneHopBytesOnTwoHosts = std::int64_t{512} << 10;

/// Hears what every rank does, and keeps this rank's steps and this host's slots.
class PlanBuilder {
 public:
  PlanBuilder(const Placement& placement, DType dtype)
      : placement_(placement), dtype_(dtype), needs_(placement.size()) {}

  Place new_slot(int rank, const Part& part, bool is_partial) {
    const std::int64_t size = is_partial ? accumulator_size(dtype_) : element_size(dtype_);
    needs_[rank].bytes += part.elements.size() * size;
    needs_[rank].padding += Part::kSliceMultiple * size;
    const auto slot = static_cast<int>(slots_.size());
    if (placement_.is_neighbour(rank)) slots_.push_back({rank, part, size});
    return {slot, is_partial};
  }

  template <class Step>
  void add(int rank, std::vector<Step> Plan::* steps, Step step) {
    if (rank == placement_.rank()) (plan_.*steps).push_back(std::move(step));
  }

  /// Cuts the call into at least `pieces`, and as many as make every rank's slots fit in a set.
  Plan finish(std::int64_t set_bytes, std::int64_t pieces) && {
    for (const auto [bytes, padding] : needs_) {
      pieces = std::max(pieces, ceil_div(bytes, set_bytes - padding));
    }
    plan_.pieces = pieces;
    std::vector<std::int64_t> used(placement_.size());
    for (const auto& [rank, part, size] : slots_) {
      plan_.slots.push_back({placement_.local_rank_of(rank), used[rank]});
      used[rank] += part.slice_length(pieces) * size;
    }
    return std::move(plan_);
  }

 private:
  struct Need {
    std::int64_t bytes = 0;
    std::int64_t padding = 0;
  };
  struct Slot {
    int rank;
    Part part;
    std::int64_t element_bytes;
  };

  const Placement& placement_;
  DType dtype_;
  std::vector<Need> needs_;  // By rank.
  std::vector<Slot> slots_;
  Plan plan_;
};

/// The way of one part of a chunk. A subtree is a range of the flow's sources.
class Route {
 public:
  struct Setting {
    const Launch& launch;
    const Placement& placement;
    const PlanOptions& options;
    PlanBuilder& builder;
    int group;
  };

  /// `turn` chooses the agents.
  Route(const Setting& setting, const Part& part, int turn)
      : setting_(setting),
        builder_(setting.builder),
        part_(part),
        chunk_(setting.launch.chunks_of(setting.group)[part.chunk]),
        flow_(setting.launch.program->flows()[part.chunk]),
        turn_(turn) {}

  /// `receivers` has a list for each host that has any.
  void lay(std::span<const Ranks> receivers, std::optional<int> owner) {
    const auto is_owners = [&](const Ranks& ranks) {
      return owner && share_a_host(ranks[0], *owner);
    };
    Place finished{};
    if (owner)
      produce(*owner, finished = land(*owner, *std::ranges::find_if(receivers, is_owners)));

    for (const Ranks& ranks : receivers) {
      if (flow_.sources == 1 && share_a_host(ranks[0], source(0))) {
        for (const int rank : ranks) deliver(rank, input_of(source(0), rank == source(0)));
      } else if (!is_owners(ranks)) {
        const int agent = ranks[turn_ % ranks.size()];
        const Place place = land(agent, ranks);
        owner ? move(&Plan::second_hop, *owner, finished, agent, place) : produce(agent, place);
      }
    }
  }

 private:
  int source(std::int64_t index) const {
    const Groups& groups = setting_.launch.groups;
    return groups.device(setting_.group, flow_.source_rank(static_cast<int>(index), groups.size));
  }

  bool share_a_host(int rank, int other) const {
    return setting_.placement.host_of(rank) == setting_.placement.host_of(other);
  }

  bool is_on_one_host(Range subtree) const {
    for (auto index = subtree.begin + 1; index < subtree.end; ++index) {
      if (!share_a_host(source(index), source(subtree.begin))) return false;
    }
    return true;
  }

  /// Where the second branch of a subtree begins. See Order.
  std::int64_t fork_of(Range subtree) const {
    if (flow_.order == Order::Tree) {
      const auto others = static_cast<std::uint64_t>(subtree.size() - 1);
      return subtree.begin + static_cast<std::int64_t>(std::bit_floor(others));
    }
    return subtree.begin < flow_.rising && flow_.rising < subtree.end ? flow_.rising
                                                                      : subtree.end - 1;
  }

  /// Where the input of `rank` is read. It is staged, unless the reader `can_reach` the tensor.
  Place input_of(int rank, bool can_reach) {
    if (can_reach && chunk_.input.run == chunk_.count) return {Place::kInput};
    if (const auto found = staged_.find(rank); found != staged_.end()) return found->second;
    const Place slot = builder_.new_slot(rank, part_, false);
    builder_.add(rank, &Plan::stagings, {part_, slot});
    return staged_[rank] = slot;
  }

  /// Where an agent puts the result for the receivers of its host.
  Place land(int agent, const Ranks& receivers) {
    if (receivers.size() == 1 && setting_.options.receives_in_place &&
        chunk_.output.run == chunk_.count) {
      return {Place::kOutput};
    }
    const Place slot = builder_.new_slot(agent, part_, false);
    for (const int rank : receivers) deliver(rank, slot);
    return slot;
  }

  void deliver(int rank, Place from) { builder_.add(rank, &Plan::deliveries, {part_, from}); }

  void move(std::vector<Plan::Move> Plan::* hop, int sender, Place from, int receiver, Place to) {
    builder_.add(sender, hop, {part_, from, true, receiver});
    builder_.add(receiver, hop, {part_, to, false, sender});
  }

  void produce(int agent, Place result) {
    if (flow_.sources == 1) return fetch({0, 1}, agent, result);
    builder_.add(agent, &Plan::results, reduction_of({0, flow_.sources}, agent, result));
  }

  // NOLINTBEGIN(misc-no-recursion): a flow is a tree
  Plan::Reduction reduction_of(Range subtree, int agent, Place result) {
    Plan::Reduction reduction{part_, {}, result};
    add_terms(subtree, agent, reduction.terms);
    return reduction;
  }

  void add_terms(Range subtree, int agent, std::vector<Plan::Reduction::Term>& terms) {
    const int first = source(subtree.begin);
    if (!share_a_host(first, agent) && is_on_one_host(subtree)) {
      terms.push_back({builder_.new_slot(agent, part_, subtree.size() > 1)});
      fetch(subtree, agent, terms.back().place);
    } else if (subtree.size() == 1) {
      terms.push_back({input_of(first, first == agent)});
    } else {
      add_terms({subtree.begin, fork_of(subtree)}, agent, terms);
      add_terms({fork_of(subtree), subtree.end}, agent, terms);
      ++terms.back().merges;
    }
  }

  /// Has one rank of a subtree on another host reduce it, and send it to `agent`.
  void fetch(Range subtree, int agent, Place to) {
    const int sender = source(subtree.begin + turn_ % subtree.size());
    if (subtree.size() > 1 && !reduced_.contains(sender)) {
      const Place partial = reduced_[sender] = builder_.new_slot(sender, part_, true);
      builder_.add(sender, &Plan::partials, reduction_of(subtree, sender, partial));
    }
    const Place from =
        subtree.size() > 1 ? reduced_[sender] : input_of(sender, setting_.options.sends_in_place);
    move(&Plan::first_hop, sender, from, agent, to);
  }
  // NOLINTEND(misc-no-recursion)

  const Setting& setting_;
  PlanBuilder& builder_;
  Part part_;
  const Chunk& chunk_;
  const Flow& flow_;
  int turn_;
  std::map<int, Place> staged_;   // By rank.
  std::map<int, Place> reduced_;  // By the rank that has reduced its subtree.
};

/// The processes of a group's `ranks`, in a list for each host that has any.
std::vector<Ranks> by_host(const Route::Setting& setting, Range ranks) {
  std::map<int, Ranks> found;
  for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
    const int process = setting.launch.groups.device(setting.group, rank);
    found[setting.placement.host_of(process)].push_back(process);
  }
  std::vector<Ranks> lists;
  lists.reserve(found.size());
  for (auto& [host, list] : found) lists.push_back(std::move(list));
  return lists;
}

/// The root sends each other host one share of the chunk, which that passes on to the rest.
void lay_in_shares(const Route::Setting& setting, int chunk, std::span<const Ranks> receivers) {
  const Launch& launch = setting.launch;
  const int root = launch.groups.device(setting.group, launch.program->flows()[chunk].first);
  const auto shares = static_cast<int>(receivers.size()) - 1;
  for (int share = 0; const Ranks& ranks : receivers) {
    if (setting.placement.host_of(ranks[0]) == setting.placement.host_of(root)) continue;
    const Part part{chunk, chunk_of(launch.chunks_of(setting.group)[chunk].count, shares, share)};
    Route(setting, part, share).lay(receivers, ranks[share % ranks.size()]);
    ++share;
  }
}

void lay_routes(const Route::Setting& setting) {
  const Launch& launch = setting.launch;
  const ProgramKey& key = launch.program->key();
  const std::vector<Ranks> all = by_host(setting, {0, key.size});
  const auto chunks = launch.chunks_of(setting.group);
  std::int64_t elements = 0;
  for (const Chunk& chunk : chunks) elements += chunk.count;
  const std::int64_t bytes = elements * element_size(launch.dtype);
  const bool has_owners = key.collective == Collective::AllReduce &&
                          key.algorithm != Algorithm::OneShot &&
                          (all.size() > 2 || bytes > kMaxOneHopBytesOnTwoHosts);

  for (int index = 0; index < std::ssize(chunks); ++index) {
    const std::int64_t count = chunks[index].count;
    if (count == 0) continue;
    const Range to = receivers(key, index);
    const bool is_broadcast = count == elements && contributors(key, index).size() == 1;
    Route route(setting, {index, {0, count}}, index);
    if (to.size() == 1) {
      route.lay(by_host(setting, to), std::nullopt);
    } else if (has_owners) {
      route.lay(all, launch.groups.device(setting.group, index));
    } else if (is_broadcast && all.size() > 2 && bytes > kMaxOneHopBroadcastBytes) {
      lay_in_shares(setting, index, all);
    } else {
      route.lay(all, std::nullopt);
    }
  }
}

}  // namespace

Plan make_plan(const Launch& launch, const Placement& placement, const PlanOptions& options) {
  // The groups of a mesh share their hosts' barriers, so all are cut into as many pieces.
  PlanBuilder builder(placement, launch.dtype);
  for (int group = 0; group < launch.groups.count; ++group) {
    lay_routes({launch, placement, options, builder, group});
  }
  // A message that needs no slot is cut up too, or the timeout would have to cover all of it.
  const std::int64_t longest = std::ranges::max(launch.chunks, {}, &Chunk::count).count;
  const std::int64_t pieces = ceil_div(longest * element_size(launch.dtype), options.set_bytes);
  return std::move(builder).finish(options.set_bytes, std::max<std::int64_t>(pieces, 1));
}

}  // namespace ttnn_ccl::hosts
