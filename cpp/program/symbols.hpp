#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/chunk.hpp"
#include "core/mesh_shape.hpp"

namespace ttnn_ccl {

/// The values that the verifier computes with: a rank's input, or a combination of two values.
/// Equal expressions get equal symbols, and equal symbols mean equal bits at run time.
class Symbols {
 public:
  using Symbol = int;
  using Ranks = std::bitset<kMaxDevices>;

  explicit Symbols(int group_size);

  static Symbol input(int rank) { return rank; }
  Symbol combine(Symbol left, Symbol right);
  Symbol tree(std::vector<Symbol> values);

  /// The ranks whose input is part of `value`.
  const Ranks& ranks(Symbol value) const { return nodes_[value].ranks; }

  /// A flow that computes exactly `value`, if there is one. Its receivers are left to the caller.
  std::optional<Flow> as_flow(Symbol value);

 private:
  struct Node {
    Ranks ranks;
    Symbol left = -1;
  };

  Symbol evaluate(const Flow& flow);

  int group_size_;
  std::vector<Node> nodes_;
  std::unordered_map<std::uint64_t, Symbol> combinations_;
};

}  // namespace ttnn_ccl
