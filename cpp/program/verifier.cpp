// Each semaphore has one signaller and one waiter, and each slot is written once in a round. So all
// schedules order the steps alike, and one run with vector clocks speaks for every one of them.
#include "program/verifier.hpp"

#include <algorithm>
#include <memory>
#include <set>

#include "core/error.hpp"
#include "program/symbols.hpp"

namespace ttnn_ccl {
namespace {

using Symbol = Symbols::Symbol;
constexpr Symbol kUnwritten = -1;

// Kernels mix partial and plain sources only where the tree is also a chain.
constexpr std::size_t kMaxSourcesWithPartials = 3;

/// For each rank, the latest of its moments that is known to have passed. A signal ends a moment.
using Clock = std::vector<int>;

struct Slot {
  Symbol value = kUnwritten;
  int chunk = 0;
  Buffer buffer = Buffer::Staging;
  int writer = 0;
  int moment = 0;
};

struct Semaphore {
  std::vector<std::shared_ptr<const Clock>> signals;
  std::size_t waits = 0;

  bool raised() const { return waits < signals.size(); }
};

struct InputRead {
  int reader;
  int moment;
  int stage;
};

struct Rank {
  std::size_t next_step = 0;
  int stage = 0;  // Each signal and each wait ends one.
  Clock clock;
  Clock last_visits;  // By peer, the last moment at which it touched this input or output.
  std::vector<Slot> slots;
  std::vector<Symbol> output;                       // By chunk.
  std::vector<std::vector<InputRead>> input_reads;  // By chunk, if the output may be the input.
  std::vector<Semaphore> from;                      // By signaller.
};

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), key_(program.key), symbols_(key_.size), ranks_(key_.size) {
    if (std::ssize(program.steps) != key_.size) reject("has steps for ", program.steps.size());
    for (int r = 0; r < key_.size; ++r) {
      ranks_[r].clock.resize(key_.size);
      ranks_[r].clock[r] = 1;
      ranks_[r].last_visits.resize(key_.size);
      ranks_[r].slots.resize(program.slots);
      if (may_run_in_place(key_.collective)) ranks_[r].input_reads.resize(chunk_count(key_));
      ranks_[r].output.resize(chunk_count(key_), kUnwritten);
      ranks_[r].from.resize(key_.size);
    }
  }

  std::vector<Flow> run() {
    for (bool progress = true; progress;) {
      progress = false;
      for (int r = 0; r < key_.size; ++r) {
        for (; !finished(r) && try_step(r, current(r)); ++ranks_[r].next_step) progress = true;
      }
    }
    for (int r = 0; r < key_.size; ++r) {
      if (!finished(r)) reject_step(r, "deadlocks: the signal never comes");
    }
    std::vector<Flow> flows(chunk_count(key_));
    for (int chunk = 0; chunk < chunk_count(key_); ++chunk) flows[chunk] = check_outputs(chunk);
    for (int r = 0; r < key_.size; ++r) check_ready_for_next_round(r);
    return flows;
  }

 private:
  bool finished(int r) const { return ranks_[r].next_step == program_.steps[r].size(); }
  const Step& current(int r) const { return program_.steps[r][ranks_[r].next_step]; }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail<ProgramError>(key_, ": ", parts...);
  }

  template <class... Parts>
  [[noreturn]] void reject_step(int r, const Parts&... parts) const {
    reject("rank ", r, ", step ", ranks_[r].next_step, " (", current(r), ") ", parts...);
  }

  void check_link(int r, int peer) const {
    if (!linked(key_, r, peer)) reject_step(r, "has no link to rank ", peer);
  }

  bool try_step(int r, const Step& step) {
    for (const int peer : step.peers) check_link(r, peer);
    if (step.kind != StepKind::Reduce) ++ranks_[r].stage;
    if (step.kind == StepKind::Wait) return try_wait(ranks_[r], step.peers);
    if (step.kind == StepKind::Signal) {
      const auto clock = std::make_shared<const Clock>(ranks_[r].clock);
      for (const int peer : step.peers) ranks_[peer].from[r].signals.push_back(clock);
      ++ranks_[r].clock[r];
    } else {
      reduce(r, step);
    }
    return true;
  }

  static bool try_wait(Rank& rank, const std::vector<int>& peers) {
    const auto can_pass = [&](int peer) {
      const Semaphore& semaphore = rank.from[peer];
      return semaphore.waits + std::ranges::count(peers, peer) <= semaphore.signals.size();
    };
    if (!std::ranges::all_of(peers, can_pass)) return false;
    for (const int peer : peers) {
      Semaphore& semaphore = rank.from[peer];
      const auto clock = std::move(semaphore.signals[semaphore.waits++]);
      std::ranges::transform(rank.clock, *clock, rank.clock.begin(), std::ranges::max);
    }
    return true;
  }

  void reduce(int r, const Step& step) {
    if (step.chunk < 0 || step.chunk >= chunk_count(key_)) reject_step(r, "names no chunk");
    if (step.sources.empty() || step.destinations.empty()) reject_step(r, "moves nothing");

    std::vector<Symbol> values;
    Symbols::Ranks seen;
    for (const Location& source : step.sources) {
      values.push_back(read(r, step.chunk, source));
      if ((seen & symbols_.ranks(values.back())).any()) reject_step(r, "counts an input twice");
      seen |= symbols_.ranks(values.back());
      if (source.buffer == Buffer::Partial &&
          (step.sources.size() == 1 || step.sources.size() > kMaxSourcesWithPartials)) {
        reject_step(r, "must combine a partial result with one or two other sources");
      }
    }
    const auto count = static_cast<std::int64_t>(seen.count());
    const bool unfinished = count > 1 && count < contributors(key_, step.chunk).size();
    const Symbol value = symbols_.tree(std::move(values));
    for (const Location& destination : step.destinations) {
      if (unfinished != (destination.buffer == Buffer::Partial)) {
        reject_step(r,
                    unfinished ? "rounds an unfinished result" : "has no partial result to keep");
      }
      write(r, step.chunk, destination, value);
    }
    // Only now, as a step reads each element before it writes it.
    for (const Location& source : step.sources) {
      if (source.is_slot() || !may_run_in_place(key_.collective)) continue;
      ranks_[source.rank].input_reads[step.chunk].push_back(
          {r, ranks_[r].clock[r], ranks_[r].stage});
    }
  }

  Slot& slot_at(int r, const Location& location) {
    if (location.rank != r) check_link(r, location.rank);
    if (location.slot < 0 || location.slot >= program_.slots) reject_step(r, "names no slot");
    return ranks_[location.rank].slots[location.slot];
  }

  /// The rank whose input or output `r` is about to touch.
  Rank& visit(int r, const Location& shard) {
    if (shard.rank == r) return ranks_[r];
    if (!key_.zero_copy) reject_step(r, "is staged, and may touch only its own input and output");
    check_link(r, shard.rank);
    if (ranks_[r].clock[shard.rank] == 0) {
      reject_step(r, "races: rank ", shard.rank, " may not have begun the call");
    }
    ranks_[shard.rank].last_visits[r] = ranks_[r].clock[r];
    return ranks_[shard.rank];
  }

  /// In place, a rank's copy of its own input changes nothing.
  bool may_replace_input(int rank, Symbol output) const {
    return may_run_in_place(key_.collective) && output != kUnwritten &&
           output != Symbols::input(rank);
  }

  Symbol read_input(int r, int chunk, const Location& source) {
    if (source.buffer != Buffer::Input) reject_step(r, "may read only slots and inputs");
    const Rank& owner = visit(r, source);
    if (!contributors(key_, chunk).contains(source.rank)) reject_step(r, "has no such input chunk");
    if (may_replace_input(source.rank, owner.output[chunk])) {
      reject_step(r, "reads an input that its output may have replaced");
    }
    return Symbols::input(source.rank);
  }

  Symbol read(int r, int chunk, const Location& source) {
    if (!source.is_slot()) return read_input(r, chunk, source);
    const Slot& slot = slot_at(r, source);
    // A rank's own write counts once it has signalled, which ends the stage.
    const int passed = ranks_[r].clock[slot.writer] - (slot.writer == r ? 1 : 0);
    if (slot.value == kUnwritten || passed < slot.moment) {
      reject_step(r, "races: nothing orders it after a write of ", source);
    }
    if (slot.chunk != chunk) reject_step(r, "finds chunk ", slot.chunk, " in ", source);
    if (slot.buffer != source.buffer) reject_step(r, "reads ", source, " as the wrong type");
    return slot.value;
  }

  void write(int r, int chunk, const Location& destination, Symbol value) {
    if (destination.is_slot()) {
      Slot& slot = slot_at(r, destination);
      if (slot.value != kUnwritten) reject_step(r, "races: ", destination, " is written twice");
      slot = {value, chunk, destination.buffer, r, ranks_[r].clock[r]};
      return;
    }
    if (destination.buffer != Buffer::Output) reject_step(r, "may write only slots and outputs");
    Rank& owner = visit(r, destination);
    if (!receivers(key_, chunk).contains(destination.rank)) {
      reject_step(r, "has no such output chunk");
    }
    if (owner.output[chunk] != kUnwritten) reject_step(r, "writes an output twice");
    if (may_replace_input(destination.rank, value))
      check_input_was_read(r, owner.input_reads[chunk]);
    owner.output[chunk] = value;
  }

  void check_input_was_read(int r, const std::vector<InputRead>& reads) const {
    for (const auto& [reader, moment, stage] : reads) {
      if (reader == r && stage == ranks_[r].stage) {
        reject_step(r, "races: its output may be the input that another step of the stage reads");
      }
      if (ranks_[r].clock[reader] < moment) {
        reject_step(r, "races: its output may be the input that rank ", reader, " still reads");
      }
    }
  }

  Flow check_outputs(int chunk) {
    const Range to = receivers(key_, chunk);
    const Symbol value = ranks_[to.begin].output[chunk];
    for (auto r = to.begin; r < to.end; ++r) {
      const Symbol held = ranks_[r].output[chunk];
      if (held == kUnwritten) reject("rank ", r, " never writes output chunk ", chunk);
      if (std::cmp_not_equal(symbols_.ranks(held).count(), contributors(key_, chunk).size())) {
        reject("output chunk ", chunk, " of rank ", r, " lacks a contribution");
      }
      if (held != value) reject("ranks ", to.begin, " and ", r, " differ on chunk ", chunk);
    }
    auto flow = symbols_.as_flow(value);
    if (!flow) reject("chunk ", chunk, " is reduced in an order that no kernel has");
    const bool on_a_path = key_.algorithm == Algorithm::Ring || key_.algorithm == Algorithm::Line;
    if (!on_a_path && flow->sources > 1 && (flow->order != Order::Tree || flow->first != 0)) {
      reject("chunk ", chunk, " is not reduced in tree order");
    }
    flow->first_receiver = static_cast<std::int16_t>(to.begin);
    flow->receivers = static_cast<std::int16_t>(to.size());
    return *flow;
  }

  void check_ready_for_next_round(int r) const {
    for (int peer = 0; peer < key_.size; ++peer) {
      if (ranks_[r].from[peer].raised()) reject("rank ", r, " ignores a signal from rank ", peer);
      if (ranks_[r].clock[peer] == 0) {
        reject("rank ", r, " never hears from rank ", peer, ", and may run into the next call");
      }
      if (ranks_[r].clock[peer] < ranks_[r].last_visits[peer]) {
        reject("rank ", r, " may finish while rank ", peer, " still uses its input or output");
      }
    }
  }

  const Program& program_;
  ProgramKey key_;
  Symbols symbols_;
  std::vector<Rank> ranks_;
};

bool reads_mirror_its_writes(const std::vector<Step>& steps) {
  std::set<std::pair<int, int>> mirrored_reads;
  std::set<std::pair<int, int>> writes;
  for (const Step& step : steps) {
    for (const Location& at : step.sources) {
      if (at.is_slot()) mirrored_reads.emplace(1 - at.rank, at.slot);
    }
    for (const Location& at : step.destinations) {
      if (at.is_slot()) writes.emplace(at.rank, at.slot);
    }
  }
  return mirrored_reads == writes;
}

int most_partial_slots(const Program& program) {
  std::vector<int> counts(program.key.size);
  for (const auto& steps : program.steps) {
    for (const Step& step : steps) {
      for (const Location& at : step.destinations) {
        if (at.buffer == Buffer::Partial) ++counts[at.rank];
      }
    }
  }
  return std::ranges::max(counts);
}

}  // namespace

VerifiedProgram::VerifiedProgram(Program program)
    : program_(std::move(program)),
      flows_(Verifier(program_).run()),
      partial_slots_(most_partial_slots(program_)),
      has_swappable_slots_(key().size == 2 &&
                           std::ranges::all_of(program_.steps, reads_mirror_its_writes)) {}

}  // namespace ttnn_ccl
