# The C++ library, for find_package(ttnn_ccl). A wheel takes only the component `python`.
include(CMakePackageConfigHelpers)
configure_package_config_file(cmake/ttnn_cclConfig.cmake.in ttnn_cclConfig.cmake
                              INSTALL_DESTINATION lib/cmake/ttnn_ccl)
install(TARGETS ttnn_ccl EXPORT targets ARCHIVE DESTINATION lib COMPONENT cpp)
install(EXPORT targets NAMESPACE ttnn_ccl:: DESTINATION lib/cmake/ttnn_ccl COMPONENT cpp)
install(FILES ${PROJECT_BINARY_DIR}/ttnn_cclConfig.cmake DESTINATION lib/cmake/ttnn_ccl
        COMPONENT cpp)
install(DIRECTORY cpp/ DESTINATION include/ttnn_ccl COMPONENT cpp FILES_MATCHING PATTERN "*.hpp"
        REGEX "/(adapter|bindings|runtime/cpu|runtime/cuda|runtime/shm|transports)$" EXCLUDE)
