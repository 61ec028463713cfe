// Each test breaks a correct program in one way, and expects a refusal for that very reason.
#include "program/verifier.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "tests/cpp/support/program_keys.hpp"
#include "tests/cpp/support/throws.hpp"

namespace ttnn_ccl::test {
namespace {

using enum Algorithm;
using enum Collective;
using enum StepKind;
using Steps = std::vector<Step>;

testing::AssertionResult refused(const Program& program, std::string_view reason = "") {
  return throws<ProgramError>([&] { return VerifiedProgram(program); }, reason);
}

Steps::iterator first(Steps& steps, StepKind kind) {
  return std::ranges::find(steps, kind, &Step::kind);
}

/// One algorithm's steps under the rules of another.
Program relabelled(const ProgramKey& key, Algorithm algorithm) {
  Program program = build_program(key);
  program.key.algorithm = algorithm;
  return program;
}

TEST(Verifier, LetsSlotsTradePlacesOnlyWhereTwoRanksMirrorEachOther) {
  const auto can_swap = [](const ProgramKey& key) {
    return VerifiedProgram(build_program(key)).has_swappable_slots();
  };
  for (const Collective collective : {AllGather, ReduceScatter, AllReduce}) {
    EXPECT_TRUE(can_swap({collective, Direct, 2}));
    EXPECT_FALSE(can_swap({collective, Direct, 3}));
  }
  EXPECT_TRUE(can_swap({AllReduce, OneShot, 2}));
  EXPECT_FALSE(can_swap({Broadcast, Direct, 2}));
}

TEST(Verifier, RefusesADroppedWait) {
  Program program = build_program({AllGather, Ring, 4});
  program.steps[1].erase(first(program.steps[1], Wait));
  EXPECT_TRUE(refused(program, "races: nothing orders it after a write"));
}

// The verifier runs rank 0 first, so here it finds the slot written: only the clocks can tell.
TEST(Verifier, RefusesAReadThatOnlyLuckPutsAfterItsWrite) {
  Program program = build_program({AllGather, Direct, 2});
  const auto wait = first(program.steps[1], Wait);
  std::iter_swap(wait, wait + 1);
  EXPECT_TRUE(refused(program, "races: nothing orders it after a write"));
}

TEST(Verifier, RefusesASignalSentBeforeItsData) {
  Program program = build_program({AllGather, Direct, 2});
  const auto signal = first(program.steps[0], Signal);
  std::iter_swap(signal - 1, signal);
  EXPECT_TRUE(refused(program, "races: nothing orders it after a write"));
}

TEST(Verifier, RefusesADroppedSignal) {
  Program program = build_program({AllReduce, Ring, 4});
  program.steps[1].erase(first(program.steps[1], Signal));
  EXPECT_TRUE(refused(program, "deadlocks"));
}

TEST(Verifier, RefusesASignalThatWouldMeetAWaitOfTheNextCall) {
  Program program = build_program({AllReduce, Ring, 4});
  program.steps[1].push_back({.kind = Signal, .peers = {2}});
  EXPECT_TRUE(refused(program, "rank 2 ignores a signal from rank 1"));
}

TEST(Verifier, RefusesACycleOfWaits) {
  Program program = build_program({AllGather, Direct, 2});
  const auto wait_before_signalling = [](Steps& steps) {
    std::iter_swap(first(steps, Signal), first(steps, Wait));
  };
  wait_before_signalling(program.steps[0]);
  EXPECT_NO_THROW(VerifiedProgram{program});
  wait_before_signalling(program.steps[1]);
  EXPECT_TRUE(refused(program, "deadlocks"));
}

TEST(Verifier, RefusesSwappedChunks) {
  Program program = build_program({AllGather, Direct, 3});
  const auto wait = first(program.steps[0], Wait);
  std::swap(wait[1].chunk, wait[2].chunk);
  EXPECT_TRUE(refused(program, "finds chunk 1"));
}

TEST(Verifier, RefusesALinkThatTheTopologyLacks) {
  EXPECT_TRUE(refused(relabelled({AllGather, Direct, 4}, Ring), "has no link to rank 2"));
  EXPECT_TRUE(refused(relabelled({AllGather, Ring, 4}, Line), "has no link to rank 3"));
}

TEST(Verifier, RefusesADoubledContribution) {
  Program program = build_program({ReduceScatter, Direct, 3});
  auto& sources = program.steps[0].back().sources;
  sources[2] = sources[1];
  EXPECT_TRUE(refused(program, "counts an input twice"));
}

TEST(Verifier, RefusesAMissingContribution) {
  Program program = build_program({ReduceScatter, Direct, 2});
  program.steps[0].back().sources.pop_back();
  EXPECT_TRUE(refused(program, "output chunk 0 of rank 0 lacks a contribution"));
}

TEST(Verifier, RefusesAPartialSumRoundedEarly) {
  Program program = build_program({ReduceScatter, Line, 3});
  const auto narrow = [](Location& location) {
    if (location.buffer == Buffer::Partial) location.buffer = Buffer::Staging;
  };
  for (Steps& steps : program.steps) {
    for (Step& step : steps) {
      std::ranges::for_each(step.sources, narrow);
      std::ranges::for_each(step.destinations, narrow);
    }
  }
  EXPECT_TRUE(refused(program, "rounds an unfinished result"));
}

TEST(Verifier, RefusesADirectSumThatIsNotTheTree) {
  EXPECT_TRUE(refused(relabelled({ReduceScatter, Line, 4}, Direct), "not reduced in tree order"));

  Program program = build_program({ReduceScatter, Direct, 4});
  auto& sources = program.steps[0].back().sources;
  std::swap(sources[1], sources[2]);
  EXPECT_TRUE(refused(program, "an order that no kernel has"));
}

TEST(Verifier, RefusesRanksThatWouldGetDifferentBits) {
  Program program = build_program({AllReduce, OneShot, 3});
  std::ranges::reverse(program.steps[2].back().sources);
  EXPECT_TRUE(refused(program, "ranks 0 and 2 differ on chunk 0"));
}

TEST(Verifier, RefusesASlotWrittenTwice) {
  Program program = build_program({ReduceScatter, Direct, 3});
  program.steps[2].front().destinations = program.steps[1].front().destinations;
  EXPECT_TRUE(refused(program, "is written twice"));
}

TEST(Verifier, RefusesAnOrderThatIsUnsafeInPlace) {
  Program program = build_program({AllReduce, OneShot, 2});
  Steps& steps = program.steps[0];
  std::ranges::rotate(steps, first(steps, Wait));  // Sum first, and only then publish the input.
  EXPECT_TRUE(refused(program, "reads an input that its output may have replaced"));
}

TEST(Verifier, RefusesAStepThatReadsWhatItsOwnStageWrites) {
  Program program = build_program({AllGather, Direct, 2});
  Steps& steps = program.steps[0];
  // The output is now copied from the published slot, and not written along with it.
  auto& destinations = steps.front().destinations;
  const Step copy{.sources = {destinations.back()}, .destinations = {destinations.front()}};
  destinations.erase(destinations.begin());

  const auto signal = steps.insert(first(steps, Signal) + 1, copy) - 1;
  EXPECT_NO_THROW(VerifiedProgram{program});
  std::iter_swap(signal, signal + 1);
  EXPECT_TRUE(refused(program, "races: nothing orders it after a write"));
}

TEST(Verifier, RefusesAStepThatOverwritesInPlaceWhatItsOwnStageReads) {
  Program program = build_program({AllReduce, OneShot, 2});
  Steps& steps = program.steps[0];
  Step spare_copy = steps.front();  // Of the input, to a slot of its own.
  spare_copy.destinations.front().slot = program.slots++;

  const auto copy = steps.insert(first(steps, Wait), spare_copy);
  EXPECT_NO_THROW(VerifiedProgram{program});
  std::iter_swap(copy, copy + 1);
  EXPECT_TRUE(refused(program, "its output may be the input that another step of the stage reads"));
}

TEST(Verifier, RefusesWhatLiesOutsideARanksReach) {
  const auto with_first_step = [](const auto& change) {
    Program program = build_program({AllGather, Direct, 2});
    change(program.steps[0].front());
    return program;
  };
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.chunk = 2; }), "names no chunk"));
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.chunk = 1; }), "no such input chunk"));
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.sources[0].rank = 1; }), "is staged"));
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.destinations[0].rank = 1; }), "is staged"));
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.sources[0].buffer = Buffer::Output; }),
                      "may read only slots and inputs"));
  EXPECT_TRUE(refused(with_first_step([](Step& s) { s.destinations[0].buffer = Buffer::Input; }),
                      "may write only slots and outputs"));
  EXPECT_TRUE(
      refused(with_first_step([](Step& s) { s.destinations[1].slot = 9; }), "names no slot"));
}

// A rank of these programs signals, waits, runs its step, signals and waits.
Program zero_copy_program(Collective collective, int size) {
  return build_program(zero_copy({collective, Direct, size}));
}

TEST(Verifier, RefusesAZeroCopyProgramWherePeersAreOutOfReach) {
  for (const ProgramKey& key : keys_for(Direct, 4)) {
    Program program = build_program(zero_copy(key));
    program.key.algorithm = Ring;
    EXPECT_TRUE(refused(program, "has no link to rank 2"));
    program.key = key;
    EXPECT_TRUE(refused(program, "is staged, and may touch only its own input and output"));
  }
}

TEST(Verifier, RefusesToTouchAPeerThatMayNotHaveBegun) {
  for (const Collective collective : {AllGather, ReduceScatter}) {  // One writes, and one reads.
    Program program = zero_copy_program(collective, 2);
    std::swap(program.steps[1][1], program.steps[1][2]);
    EXPECT_TRUE(refused(program, "races: rank 0 may not have begun the call"));
  }
}

TEST(Verifier, RefusesToLetARankFinishWhileAPeerUsesItsShards) {
  for (const Collective collective : {AllGather, ReduceScatter}) {
    Program signals_early = zero_copy_program(collective, 2);
    std::swap(signals_early.steps[1][2], signals_early.steps[1][3]);
    EXPECT_TRUE(refused(signals_early, "rank 0 may finish while rank 1 still uses"));

    Program never_waits = zero_copy_program(collective, 2);
    never_waits.steps[0].pop_back();
    never_waits.steps[1].erase(never_waits.steps[1].begin() + 3);
    EXPECT_TRUE(refused(never_waits, "rank 0 may finish while rank 1 still uses"));
  }
}

TEST(Verifier, RefusesAnOutputThatTwoRanksWrite) {
  Program program = zero_copy_program(AllGather, 2);
  program.steps[1].insert(program.steps[1].begin() + 2, program.steps[0][2]);
  EXPECT_TRUE(refused(program, "writes an output twice"));
}

TEST(Verifier, RefusesAChunkThatAPeerLacks) {
  Program gather = zero_copy_program(AllGather, 2);
  gather.steps[0][2].sources[0].rank = 1;
  EXPECT_TRUE(refused(gather, "has no such input chunk"));

  Program scatter = zero_copy_program(ReduceScatter, 2);
  scatter.steps[0][2].destinations[0].rank = 1;
  EXPECT_TRUE(refused(scatter, "has no such output chunk"));
}

// Rank 1 copies the input of rank 0 to a slot, and rank 0 sums into the output that may be that
// input.
TEST(Verifier, RefusesToOverwriteInPlaceWhatAPeerStillReads) {
  Program program = zero_copy_program(AllReduce, 2);
  program.slots = 1;
  const Step copy{.sources = {{Buffer::Input, 0}}, .destinations = {{Buffer::Staging, 1}}};
  program.steps[1].insert(program.steps[1].begin() + 2, copy);
  EXPECT_TRUE(refused(program, "races: its output may be the input that rank 1 still reads"));

  program.steps[1].insert(program.steps[1].begin() + 3, {.kind = Signal, .peers = {0}});
  program.steps[0].insert(program.steps[0].begin() + 2, {.kind = Wait, .peers = {1}});
  EXPECT_NO_THROW(VerifiedProgram{program});
}

/// Takes each item out of `items`, a part of `program`, in turn.
template <class Item>
void expect_each_is_needed(const Program& program, std::vector<Item>& items) {
  const std::vector<Item> all = items;
  for (int i = 0; i < std::ssize(all); ++i) {
    items.erase(items.begin() + i);
    EXPECT_TRUE(refused(program)) << program.key << " without " << all[i];
    items = all;
  }
}

TEST(Verifier, RefusesEveryProgramThatLacksOneStepPeerOrOperand) {
  for (int size = 2; size <= 6; ++size) {
    for (const ProgramKey& key : all_keys(size)) {
      Program program = build_program(key);
      for (Steps& steps : program.steps) {
        expect_each_is_needed(program, steps);
        for (Step& step : steps) {
          expect_each_is_needed(program, step.peers);
          expect_each_is_needed(program, step.sources);
          expect_each_is_needed(program, step.destinations);
        }
      }
      EXPECT_NO_THROW(VerifiedProgram{program}) << key;
    }
  }
}

}  // namespace
}  // namespace ttnn_ccl::test
