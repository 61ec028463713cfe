// Copies and reductions within one memory. A transport that cannot reach its peers' tensors packs
// its input into a buffer with these, and computes a program's flows from the buffers of all.
#pragma once

#include <vector>

#include "runtime/launch.hpp"

namespace ttnn_ccl {

/// Tasks that read some buffers and write one. They may run in any order.
struct Batch {
  struct Task {
    Chunk chunk;
    Flow flow;  ///< Its sources count `inputs`, and its receivers are ignored.
  };

  /// Copies `elements` of the window `from`, in the first input, to a run at the offset `to`.
  void pack(const Window& from, Range elements, std::int64_t to) {
    for (const auto& [count, window] : rectangles(from, elements)) {
      tasks.push_back({{count, window, Window::dense(to, count)}, Flow{}});
      to += count;
    }
  }

  /// Computes `elements` of the window `to` from runs at the offset `from` of the flow's sources.
  void unpack(std::int64_t from, const Flow& flow, const Window& to, Range elements) {
    for (const auto& [count, window] : rectangles(to, elements)) {
      tasks.push_back({{count, Window::dense(from, count), window}, flow});
      from += count;
    }
  }

  DType dtype;
  ReduceType op;
  std::vector<std::byte*> inputs;  ///< For a reduction, one for each rank of the group.
  std::byte* output;
  std::vector<Task> tasks{};
};

}  // namespace ttnn_ccl
