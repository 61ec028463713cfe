// The build compiles this file once for each instruction set, as it does ../kernel_set.cpp.
#include "kernels/cpu/invariant/attention.hpp"
#include "kernels/cpu/invariant/product.hpp"
#include "kernels/cpu/invariant/rows.hpp"

namespace ttnn_ccl::kernels::cpu {

static constexpr InvariantKernels named(const char* name) noexcept {
  return {name, input_dtype, convert, multiply, rms_norm, log_softmax, argmax, remember, attend};
}

#ifdef TTNN_CCL_ISA_AMX
constinit const InvariantKernels kAmxInvariantKernels = named("amx");
#elif defined(TTNN_CCL_ISA_AVX512_BF16)
constinit const InvariantKernels kAvx512Bf16InvariantKernels = named("avx512_bf16");
#elif defined(TTNN_CCL_ISA_AVX512)
constinit const InvariantKernels kAvx512InvariantKernels = named("avx512");
#elif defined(TTNN_CCL_ISA_AVX2)
constinit const InvariantKernels kAvx2InvariantKernels = named("avx2");
#else
constinit const InvariantKernels kBaselineInvariantKernels = named("baseline");
#endif

}  // namespace ttnn_ccl::kernels::cpu
