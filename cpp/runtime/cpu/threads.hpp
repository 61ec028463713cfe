#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ttnn_ccl::cpu {

/// While it lives, this thread rounds to nearest and keeps subnormals, whatever the program around
/// the library has set (torch.set_flush_denormal, for one, changes the calling thread only).
class StrictFloats {
 public:
  StrictFloats() : saved_(read()) {
    if ((saved_ & kLooseBits) != 0) write(saved_ & ~kLooseBits);
  }
  ~StrictFloats() {
    if ((saved_ & kLooseBits) != 0) write(saved_);
  }
  StrictFloats(const StrictFloats&) = delete;
  StrictFloats& operator=(const StrictFloats&) = delete;

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kLooseBits = 0xE040;  // MXCSR: FTZ, rounding mode, DAZ.
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kLooseBits = 0x1C00000;  // FPCR: FZ, rounding mode.
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "ttnn_ccl supports x86-64 and AArch64"
#endif

  std::uint64_t saved_;
};

/// The threads for a job that touches `traffic` bytes. A small one stays on the calling thread, and
/// a large one uses the OpenMP pool, which is torch's too.
int threads_for(std::int64_t traffic);

/// Calls `task(i)` for i in [0, count), which must not throw.
template <class Task>
void parallel_for(std::int64_t count, std::int64_t traffic, const Task& task) {
  if (count == 1 || threads_for(traffic) == 1) {
    const StrictFloats strict;
    for (std::int64_t i = 0; i < count; ++i) task(i);
    return;
  }
#pragma omp parallel
  {
    const StrictFloats strict;
#pragma omp for schedule(static) nowait
    for (std::int64_t i = 0; i < count; ++i) task(i);
  }
}

}  // namespace ttnn_ccl::cpu
