include(${PROJECT_SOURCE_DIR}/cmake/GoogleTestTarget.cmake)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(ttnn_ccl_tests ${test_sources})
target_link_libraries(ttnn_ccl_tests PRIVATE ttnn_ccl GTest::gtest_main)
target_compile_options(ttnn_ccl_tests PRIVATE -Og)  # Tests take longer to optimise than to run.
if(TTNN_CCL_HAS_CUDA)
  add_library(test_kernels OBJECT atomics_jobs.cu)
  target_compile_options(test_kernels PRIVATE --expt-relaxed-constexpr -fmad=false)
  target_sources(ttnn_ccl_tests PRIVATE $<TARGET_OBJECTS:test_kernels>)
  target_compile_definitions(ttnn_ccl_tests PRIVATE TTNN_CCL_HAS_CUDA)
  # For NVIDIA's own FP8 and FP4 encoders.
  target_include_directories(ttnn_ccl_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
add_test(NAME ttnn_ccl_tests COMMAND ttnn_ccl_tests --gtest_brief=1)

foreach(isa ${TTNN_CCL_ISAS})
  add_test(NAME kernels_${isa}_export_one_table
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECT=$<TARGET_OBJECTS:kernels_${isa}>
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)
endforeach()
