#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ttnn_ccl::cpu {

/// Uninitialised memory that starts on a cache line. Throws OutOfMemoryError.
///
/// Faulting fresh pages in costs several times more than a collective, so large blocks use huge
/// pages, and freed ones are kept for reuse up to a bound: a quarter of the RAM, at most 8 GiB.
std::shared_ptr<std::byte> allocate(std::int64_t bytes);

/// The distance from a shard of this size to the next one in the same allocation.
std::int64_t shard_pitch(std::int64_t bytes);

/// Gives the freed blocks back to the system, and returns their bytes.
std::int64_t release_cached_memory();

}  // namespace ttnn_ccl::cpu
