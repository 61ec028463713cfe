#pragma once

#include <mutex>

namespace ttnn_ccl {

/// Whether this process is a fork of the one that loaded the library. Such a child has none of its
/// parent's threads, so it must not use the OpenMP pool, and it cannot use the parent's GPU.
bool is_forked_child();

/// One more in a child than in its parent.
int fork_depth();

/// A lock for short process-wide sections. fork() takes it too, so a child never finds it held.
std::mutex& process_mutex();

}  // namespace ttnn_ccl
