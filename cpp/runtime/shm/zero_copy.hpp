// Calls between processes that read each other's inputs in place.
//
// A rank whose input lies in a SharedBuffer says where, in the header with which it starts a call.
// If all ranks name the same buffer, each has mapped all inputs, and they run the zero-copy
// program. Otherwise they run the staged one. All read the same headers, so all choose alike.
#pragma once

#include <array>

#include "algorithms/algorithms.hpp"
#include "program/cache.hpp"
#include "runtime/shm/group.hpp"
#include "runtime/shm/shared_buffer.hpp"

namespace ttnn_ccl::shm {

/// Where a rank's input lies, if its peers could read it there.
class Offer {
 public:
  Offer(const Launch& launch, int rank);

  /// For the rank's header. Without an offer there are none.
  std::span<const std::int64_t> words() const { return std::span(words_).first(buffer_ ? 2 : 0); }

  /// Whether all ranks have made a like one, in the call that `group` has just agreed on.
  bool is_matched(const Group& group) const;

 private:
  friend class ZeroCopy;
  /// A hash of the buffer's id and of the chunks' places in an input, and the input's offset.
  enum Word : std::uint8_t { kLayout, kOffset };

  std::shared_ptr<SharedBuffer> buffer_;
  std::array<std::int64_t, 2> words_{};
};

class ZeroCopy {
 public:
  /// Runs the zero-copy form of `staged`. The `offer` for it must be matched.
  void run(const Launch& staged, const Offer& offer, Group& group);

 private:
  ProgramCache programs_{build_program};
  Launch launch_;  // Kept for its lists' memory.
};

}  // namespace ttnn_ccl::shm
