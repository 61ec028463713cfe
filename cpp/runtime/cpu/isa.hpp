#pragma once

#include <vector>

#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::cpu {

/// The kernels that this CPU can run, from the plainest instruction set to the widest.
std::vector<const kernels::cpu::KernelSet*> runnable_kernels();

/// The kernels in use: those that TTNN_CCL_ISA names, or else the widest.
const kernels::cpu::KernelSet& active_kernels();

}  // namespace ttnn_ccl::cpu
