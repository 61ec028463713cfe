// The words of a program's steps, which both its builders and the kernels that run it need.
#pragma once

#include <cstdint>

namespace ttnn_ccl {

enum class Buffer : std::uint8_t {
  Input,
  Output,
  Staging,  ///< A slot that holds elements of the tensor's own type.
  Partial,  ///< A slot that holds an unfinished reduction, in the accumulator's type.
};

enum class StepKind : std::uint8_t {
  /// Combines the step's sources in tree order and writes each destination. One source is a copy.
  Reduce,
  /// Raises the semaphore from this rank to each of the step's peers.
  Signal,
  /// Waits for each peer. The k-th wait for a peer is met by its k-th signal to this rank.
  Wait,
};

}  // namespace ttnn_ccl
