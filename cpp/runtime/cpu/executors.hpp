#pragma once

#include <chrono>
#include <memory>

#include "runtime/executor.hpp"

namespace ttnn_ccl::cpu {

std::unique_ptr<Executor> make_tiled_executor();

/// A device that waits longer than `timeout` for a peer ends the call with a CommunicationError.
std::unique_ptr<Executor> make_concurrent_executor(std::chrono::milliseconds timeout);

}  // namespace ttnn_ccl::cpu
