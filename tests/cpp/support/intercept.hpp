// What tests need to steer and users do not. The library has no hooks for it: the linker reroutes a
// few of its calls, as tests/cpp/CMakeLists.txt says.
#pragma once

#include <chrono>

#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::test {

/// Makes the library use `kernels`. With null, it chooses for itself again.
void use_kernels(const kernels::cpu::KernelSet* kernels);

/// While it lives, holds one device back under concurrent execution.
///
/// On the CPU, the thread of that rank in each group stalls before each signal and after each wait.
/// On a GPU, the device's kernel starts late, if it has a launch of its own.
class Delay {
 public:
  enum class Times : std::uint8_t { Always, Once };

  Delay(int rank, std::chrono::microseconds length, Times times = Times::Always);
  ~Delay();
  Delay(const Delay&) = delete;
  Delay& operator=(const Delay&) = delete;
};

/// While it lives, threads can be the ranks of a group of processes. Each file is mapped only once,
/// so ThreadSanitizer sees that they touch the same memory, and no rank is taken for dead.
class ThreadsAsProcesses {
 public:
  ThreadsAsProcesses();
  ~ThreadsAsProcesses();
  ThreadsAsProcesses(const ThreadsAsProcesses&) = delete;
  ThreadsAsProcesses& operator=(const ThreadsAsProcesses&) = delete;
};

}  // namespace ttnn_ccl::test
