#include "runtime/cpu/threads.hpp"

#include "runtime/fork.hpp"

// From omp.h, which clang-tidy would not find among GCC's own headers.
extern "C" int omp_get_max_threads() noexcept;

namespace ttnn_ccl::cpu {

int threads_for(std::int64_t traffic) {
  constexpr std::int64_t kMinParallelTraffic = std::int64_t{512} << 10;
  return traffic < kMinParallelTraffic || is_forked_child() ? 1 : omp_get_max_threads();
}

}  // namespace ttnn_ccl::cpu
