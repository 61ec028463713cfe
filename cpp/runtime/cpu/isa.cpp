#include "runtime/cpu/isa.hpp"

#include <atomic>
#include <cstdlib>

#include "core/error.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::KernelSet;

std::atomic<const KernelSet*> selected = nullptr;

/// Checks the features that CMakeLists.txt turns on for each set.
std::vector<const KernelSet*> runnable() {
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

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const KernelSet* set : runnable()) names.emplace_back(set->name);
  return names;
}

void select_isa(std::string_view name) {
  std::string choices;
  for (const KernelSet* set : runnable()) {
    if (name == set->name) {
      selected = set;
      return;
    }
    choices += concat(choices.empty() ? "" : ", ", set->name);
  }
  fail("TTNN_CCL_ISA: this CPU has no instruction set '", name, "'; use one of ", choices);
}

const KernelSet& active_kernels() {
  if (selected == nullptr) {
    const char* name = std::getenv("TTNN_CCL_ISA");  // NOLINT(concurrency-mt-unsafe)
    select_isa(name != nullptr && *name != '\0' ? name : runnable().back()->name);
  }
  return *selected;
}

}  // namespace ttnn_ccl::cpu
