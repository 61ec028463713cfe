#pragma once

#include <utility>
#include <vector>

#include "core/chunk.hpp"
#include "program/program.hpp"

namespace ttnn_ccl {

/// A program that the verifier has accepted. Transports take nothing else.
///
/// Construction runs the program on symbols and throws ProgramError unless all of this holds:
///  - Every output chunk holds each of its contributions once, and the same bits on every rank.
///  - Unfinished reductions stay in the accumulator's type, so a result is rounded once.
///  - Direct programs reduce in tree order. Rings and lines touch only neighbours.
///  - No schedule deadlocks, and none reads a slot before it is written.
///  - The steps between two signals or waits, a stage, may run in any order or all at once.
///  - Only a zero-copy program touches a peer's input or output, and only once the peer has begun.
///    No rank finishes before it knows that its peers are done with its input and its output.
///  - Where the output may be the input, each chunk is read before it is written.
///  - No rank can finish a round before all have begun it. A fast rank is thus at most one round
///    ahead, and two sets of slots keep any sequence of programs apart.
class VerifiedProgram {
 public:
  explicit VerifiedProgram(Program program);

  const ProgramKey& key() const { return program_.key; }
  const Program& program() const { return program_; }

  /// By chunk, what the verifier saw the program compute.
  const std::vector<Flow>& flows() const { return flows_; }

  /// The most slots of any rank that hold partial results.
  int partial_slots() const { return partial_slots_; }
  bool uses_partials() const { return partial_slots_ > 0; }

  /// Whether there are two ranks, and each reads just the slots that have the same numbers as those
  /// it writes on the other. The two ranks' slots may then trade places after every round, and one
  /// set is enough, as a rank writes only where it alone has just read. A barrier must then come
  /// before and after the rounds of any other program.
  bool has_swappable_slots() const { return has_swappable_slots_; }

 private:
  Program program_;
  std::vector<Flow> flows_;
  int partial_slots_;
  bool has_swappable_slots_;
};

}  // namespace ttnn_ccl
