#include "runtime/fork.hpp"

#include <pthread.h>

namespace ttnn_ccl {
namespace {

int depth = 0;
std::mutex mutex;

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   ++depth;
                   mutex.unlock();
                 });
}

}  // namespace

bool is_forked_child() { return depth > 0; }

int fork_depth() { return depth; }

std::mutex& process_mutex() { return mutex; }

}  // namespace ttnn_ccl
