#pragma once

#include <map>
#include <set>
#include <vector>

#include "program/program.hpp"

namespace ttnn_ccl {

/// Turns a flow of data into a program. An algorithm says which rank combines what in which stage,
/// and the builder adds the signals and waits: a rank that reads a slot waits for its writer, who
/// signals once at the end of the stage. A rank that touches a peer's input or output waits for the
/// peer to begin, and signals it afterwards.
class Builder {
 public:
  explicit Builder(const ProgramKey& key);

  static Location input(int rank) { return {Buffer::Input, rank}; }
  static Location output(int rank) { return {Buffer::Output, rank}; }

  /// A slot of `rank` that nothing has used yet.
  Location new_slot(int rank, Buffer buffer = Buffer::Staging);

  /// Adds a step. The slots in `sources` must be the destinations of steps added before.
  /// Stage 0 may not touch a peer's input or output, since the peer may not have begun.
  void reduce(int rank, int stage, int chunk, std::vector<Location> sources,
              std::vector<Location> destinations);

  /// Lets every rank hear from every other within the first `hops` stages, as the verifier asks. A
  /// program in which some ranks only send, or have no part, needs this.
  void handshake(int hops);

  Program finish() &&;

 private:
  struct Stage {
    std::set<int> waits;
    std::vector<Step> steps;
    std::set<int> signals;
  };
  struct Writer {
    int rank = 0;
    int stage = 0;
  };

  /// Puts what `to` does after `stage` behind what `from` does up to its end.
  void order(int from, int to, int stage);

  ProgramKey key_;
  std::vector<std::map<int, Stage>> stages_;  // By rank.
  std::vector<std::vector<Writer>> writers_;  // By rank and slot.
};

}  // namespace ttnn_ccl
