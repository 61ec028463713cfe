#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/shape.hpp"

namespace ttnn_ccl::cpu {

/// The memory that the ranks of one group share: their semaphores and their slots.
///
/// A semaphore has one signaller and one waiter and only ever grows. A waiter spins briefly and
/// then sleeps on its doorbell, a futex word that names the peer it is waiting for.
class Arena {
 public:
  struct Layout {
    int ranks = 1;
    int lanes = 1;
    std::int64_t set_bytes = 0;  ///< The slots of one rank, in one lane, for one round.

    /// The leading part of the arena, which must start as zeros.
    std::int64_t control_bytes() const;
    std::int64_t bytes() const { return control_bytes() + set_bytes * 2 * lanes * ranks; }
  };

  /// `cores` is what the ranks have between them; by default, what this process may use.
  Arena(std::byte* memory, const Layout& layout, int cores = 0);

  const Layout& layout() const { return layout_; }

  /// Consecutive rounds of a lane get different sets of slots.
  std::byte* slots(int rank, int lane, std::uint64_t round) const;

  std::uint64_t& semaphore(int lane, int from, int to) const;

  /// `count` is a semaphore, or another shared word that only `from` writes and that only grows.
  void signal(std::uint64_t& count, int from, Range to, std::uint64_t value) const;

  /// Whether `count` reached `value` within about `patience`.
  bool wait(std::uint64_t& count, int from, int to, std::uint64_t value,
            std::chrono::milliseconds patience) const;

  /// Follows the sleepers from `rank` to the one that holds them all up.
  int find_straggler(int rank) const;

 private:
  std::uint32_t& doorbell(int rank) const;

  std::byte* memory_;
  Layout layout_;
  bool spins_;
};

}  // namespace ttnn_ccl::cpu
