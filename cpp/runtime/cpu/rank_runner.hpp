#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/cpu/arena.hpp"
#include "runtime/launch.hpp"

namespace ttnn_ccl::cpu {

/// One rank's share of a launch.
struct RankCall {
  const VerifiedProgram& program;
  DType dtype;
  ReduceType op;
  std::span<const Chunk> chunks;
  /// By rank. A staged program touches only the rank's own.
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  /// The program's rank r is the arena's first_peer + r * peer_stride.
  int first_peer;
  int peer_stride;
  /// Those that a barrier has stood in for: the signal and the wait that say "I have begun".
  int steps_done;

  std::byte* shard(const Location& at) const {
    return (at.buffer == Buffer::Input ? inputs : outputs)[at.rank];
  }
};

/// Runs the steps of one rank, while its peers run theirs over the same arena.
class RankRunner {
 public:
  /// Called about every 50 ms during a wait for `peer`. It throws to give up.
  using Check = std::function<void(int peer, std::chrono::steady_clock::duration waited)>;

  RankRunner(const Arena& arena, int rank, Check check);

  /// The least Arena::Layout::set_bytes in which `program` moves `elements` of a chunk at a time.
  static std::int64_t set_bytes_for(const VerifiedProgram& program, DType dtype,
                                    std::int64_t elements);

  /// Runs the part of `launch` that belongs to `device`. With `spans_mesh`, the arena's ranks are
  /// the mesh's devices, which have just passed a barrier. Else they are those of this group.
  void run(const Launch& launch, int device, bool spans_mesh);

  /// Raises this rank's flag to `value`, and waits for those of all ranks of the arena. The next
  /// call may then group them in another way.
  void barrier(std::span<std::uint64_t* const> flags, std::uint64_t value);

 private:
  void run(const RankCall& call);
  /// Sums a batch of rows at a time, and finishes them while the cache holds them. `call.chunks`
  /// is not used: direct sums do not depend on where chunks are cut.
  void run_fused(RankCall call, const Fusion& fusion, const Epilogue& epilogue);
  void run_round(const RankCall& call, int lane, std::int64_t piece, std::int64_t piece_length);
  void signal(int lane, int peer);
  void wait(int lane, int peer);
  void wait_for(std::uint64_t& count, int peer, std::uint64_t value);

  Arena arena_;
  int rank_;
  Check check_;
  std::vector<std::uint64_t> rounds_;  // By lane.
  // By lane and peer. Both ends count alike, since every signal is waited for.
  std::vector<std::uint64_t> signals_;
  std::vector<std::uint64_t> waits_;
};

}  // namespace ttnn_ccl::cpu
