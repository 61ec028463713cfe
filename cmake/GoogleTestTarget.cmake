# Defines GTest::gtest_main: from an installed GoogleTest, or else built from its sources. Those may
# be the system's, or the ones that scripts/get-googletest.sh leaves in the build directory.
find_package(GTest QUIET)
if(TARGET GTest::gtest_main)
  return()
endif()

find_path(TTNN_CCL_GTEST_SOURCES src/gtest-all.cc
          PATHS ${PROJECT_BINARY_DIR} /usr/src /usr/local/src /opt
          PATH_SUFFIXES googletest/googletest googletest gtest
          NO_CMAKE_FIND_ROOT_PATH DOC "The folder that holds GoogleTest's src/gtest-all.cc")
if(NOT TTNN_CCL_GTEST_SOURCES)
  message(FATAL_ERROR "The C++ tests need GoogleTest. Install it (Debian: libgtest-dev), or set "
                      "TTNN_CCL_GTEST_SOURCES to the folder that holds its src/gtest-all.cc.")
endif()

add_library(gtest_main STATIC ${TTNN_CCL_GTEST_SOURCES}/src/gtest-all.cc
                              ${TTNN_CCL_GTEST_SOURCES}/src/gtest_main.cc)
add_library(GTest::gtest_main ALIAS gtest_main)
target_include_directories(gtest_main SYSTEM PUBLIC ${TTNN_CCL_GTEST_SOURCES}/include
                                             PRIVATE ${TTNN_CCL_GTEST_SOURCES})
target_compile_options(gtest_main PRIVATE -w -O0)
target_link_libraries(gtest_main PUBLIC Threads::Threads)
