#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::cpu {

/// The instruction sets that this CPU can run, from the plainest to the widest.
std::vector<std::string> available_isas();

/// The kernels in use: those that TTNN_CCL_ISA names, or else the widest.
const kernels::cpu::KernelSet& active_kernels();

void select_isa(std::string_view name);

}  // namespace ttnn_ccl::cpu
