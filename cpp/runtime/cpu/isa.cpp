#include "runtime/cpu/isa.hpp"

#include <cstdlib>
#include <string_view>

#include "core/error.hpp"

namespace ttnn_ccl::cpu {

using kernels::cpu::KernelSet;

// Checks the features that cmake/CpuKernels.cmake turns on for each set.
std::vector<const KernelSet*> runnable_kernels() {
  std::vector sets{&kernels::cpu::kBaselineKernels};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c")) return sets;
  sets.push_back(&kernels::cpu::kAvx2Kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&kernels::cpu::kAvx512Kernels);
  }
#endif
  return sets;
}

static const KernelSet& choose_kernels() {
  const char* name = std::getenv("TTNN_CCL_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr || *name == '\0') return *runnable_kernels().back();
  std::string choices;
  for (const KernelSet* set : runnable_kernels()) {
    if (std::string_view(name) == set->name) return *set;
    choices += concat(choices.empty() ? "" : ", ", set->name);
  }
  fail("TTNN_CCL_ISA: this CPU has no instruction set '", name, "'; use one of ", choices);
}

const KernelSet& active_kernels() {
  static const KernelSet& chosen = choose_kernels();
  return chosen;
}

}  // namespace ttnn_ccl::cpu
