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
  std::byte* input;
  std::byte* output;
  /// The program's rank r is the arena's first_peer + r * peer_stride.
  int first_peer = 0;
  int peer_stride = 1;
  /// By rank. Only a zero-copy program needs them.
  std::span<std::byte* const> peer_inputs{};
  std::span<std::byte* const> peer_outputs{};

  std::byte* shard(const Location& at) const {
    const bool is_input = at.buffer == Buffer::Input;
    if (program.key().zero_copy) return (is_input ? peer_inputs : peer_outputs)[at.rank];
    return is_input ? input : output;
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

  void run(const RankCall& call);

  /// Waits for all ranks of the arena. The next call may then group them in another way.
  void barrier();

  /// Sums a batch of rows at a time, and finishes them while the cache holds them. `call.chunks`
  /// is not used: direct sums do not depend on where chunks are cut.
  void run_fused(RankCall call, const Fusion& fusion, const Epilogue& epilogue);

 private:
  void run_round(const RankCall& call, int lane, std::int64_t piece, std::int64_t piece_length);
  void signal(int lane, int peer);
  void wait(int lane, int peer);

  Arena arena_;
  int rank_;
  Check check_;
  std::vector<std::uint64_t> rounds_;  // By lane.
  // By lane and peer. Both ends count alike, since every signal is waited for.
  std::vector<std::uint64_t> signals_;
  std::vector<std::uint64_t> waits_;
};

}  // namespace ttnn_ccl::cpu
