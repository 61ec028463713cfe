# One source, compiled for each instruction set. cpp/runtime/cpu/isa.cpp checks the same features.
function(add_cpu_kernels isa)
  add_library(kernels_${isa} OBJECT kernels/cpu/kernel_set.cpp)
  string(TOUPPER ${isa} macro)
  target_compile_definitions(kernels_${isa} PRIVATE TTNN_CCL_ISA_${macro})
  target_compile_options(kernels_${isa} PRIVATE -fno-exceptions ${ARGN})
  target_sources(ttnn_ccl PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
  set(TTNN_CCL_ISAS ${TTNN_CCL_ISAS} ${isa} PARENT_SCOPE)
endfunction()

add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The generic tuning of older GCCs splits unaligned 32-byte accesses in two.
  add_cpu_kernels(avx2 -mavx2 -mf16c -mtune=skylake)
  add_cpu_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()
