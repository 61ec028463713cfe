// What the ring and the line share.
//
// Rank c owns chunk c. The other ranks form two arms, one before the owner and one after it. To
// reduce, each arm passes a running sum toward the owner, who computes (before + own) + after. To
// gather, the owner passes the chunk out along both arms. all_reduce does one and then the other.
// A hop receives, combines and forwards in one step.
#pragma once

#include <functional>

#include "program/program.hpp"

namespace ttnn_ccl {

/// `ranks_before(owner)` is the length of the first arm. The second arm has the remaining ranks.
Program build_path(const ProgramKey& key, const std::function<int(int)>& ranks_before);

}  // namespace ttnn_ccl
