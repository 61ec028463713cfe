#include "runtime/fork.hpp"

#include <pthread.h>

namespace ttnn_ccl {
namespace {

bool forked = false;
std::mutex mutex;

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   forked = true;
                   mutex.unlock();
                 });
}

}  // namespace

bool is_forked_child() { return forked; }

std::mutex& process_mutex() { return mutex; }

}  // namespace ttnn_ccl
