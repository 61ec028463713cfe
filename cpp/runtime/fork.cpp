#include "runtime/fork.hpp"

#include <pthread.h>

#include <atomic>

namespace ttnn_ccl {
namespace {

int depth = 0;  // One more in a child than in its parent.
std::atomic<int> forks = 0;
std::mutex mutex;

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(
      [] {
        mutex.lock();
        ++forks;
      },
      [] { mutex.unlock(); },
      [] {
        ++depth;
        mutex.unlock();
      });
}

}  // namespace

bool is_forked_child() { return depth > 0; }

ForkMark::ForkMark() noexcept : depth_(depth), forks_(forks) {}

bool ForkMark::has_forked() const { return depth != depth_; }

bool ForkMark::has_seen_fork() const { return forks != forks_; }

std::mutex& process_mutex() { return mutex; }

}  // namespace ttnn_ccl
