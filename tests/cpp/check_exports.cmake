# Fails unless OBJECT, one instruction set's kernels, exports its table and nothing else. Of a
# function that two objects export the linker keeps either copy, and the AVX one crashes older CPUs.
execute_process(COMMAND ${NM} --extern-only --defined-only --demangle ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "^[0-9a-f]+ [DR] ttnn_ccl::kernels::cpu::k[A-Za-z0-9]+Kernels\n$")
  message(FATAL_ERROR "${OBJECT} must export only its KernelSet, but has:\n${symbols}")
endif()
