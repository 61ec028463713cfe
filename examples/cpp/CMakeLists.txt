cmake_minimum_required(VERSION 3.25)
project(ttnn_ccl_example LANGUAGES CXX)

find_package(ttnn_ccl REQUIRED)
add_executable(example main.cpp)
target_link_libraries(example PRIVATE ttnn_ccl::ttnn_ccl)
