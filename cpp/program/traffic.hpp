#pragma once

#include <vector>

#include "program/program.hpp"

namespace ttnn_ccl {

/// What one round sends from one rank to another.
struct LinkTraffic {
  int from = 0;
  int to = 0;
  int signals = 0;
  std::vector<int> staged_chunks{};   ///< In the tensor's type.
  std::vector<int> partial_chunks{};  ///< In the accumulator's type.
};

/// The links that `program` uses, ordered by sender and then by receiver.
std::vector<LinkTraffic> link_traffic(const Program& program);

}  // namespace ttnn_ccl
