// Calls so small that their inputs travel with the headers, which makes them a single exchange.
//
// Each rank encloses a copy of the chunks that others need of it. Once the ranks have agreed, it
// computes the flows of its own output from those copies. Nobody waits for it to have done so.
#pragma once

#include "runtime/shm/group.hpp"

namespace ttnn_ccl::shm {

/// It depends only on what the ranks compare, so all that agree on a call answer alike.
bool is_small_call(const Launch& launch);

void run_small_call(const Launch& launch, Group& group);

}  // namespace ttnn_ccl::shm
