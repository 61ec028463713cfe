#pragma once

#include "transports/transports.hpp"

namespace ttnn_ccl {

/// Runs this rank's part of `launch` as a series of all-to-alls, without its epilogue.
void run_rounds(const Launch& launch, Membership membership, const Network& network);

/// The most bytes that any rank sends to another. It is the same for all groups, as all processes
/// take part in every round.
std::int64_t longest_message(const Launch& launch);

}  // namespace ttnn_ccl
