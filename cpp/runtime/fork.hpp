// All that the library knows of fork(). A child has none of its parent's threads, so it must not
// use the OpenMP pool, wait for a lock that one of them held, or use the parent's GPU or groups.
#pragma once

#include <mutex>

namespace ttnn_ccl {

/// Remembers the process that made it.
class ForkMark {
 public:
  ForkMark() noexcept;

  /// Whether this process is a forked child of that one.
  bool has_forked() const;
  /// Whether the process has been through a fork since, as the parent or as the child.
  bool has_seen_fork() const;

 private:
  int depth_;
  int forks_;
};

/// Whether this process is a forked child of the one that loaded the library.
bool is_forked_child();

/// A lock for short process-wide sections. fork() takes it too, so a child never finds it held.
std::mutex& process_mutex();

}  // namespace ttnn_ccl
