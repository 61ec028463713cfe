#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace ttnn_ccl::bindings {

void bind_mesh(pybind11::module_& module);
void bind_collectives(pybind11::module_& module);
void bind_shortcuts(pybind11::module_& module);
void bind_reducer(pybind11::module_& module);
void bind_product(pybind11::module_& module);
void bind_distributed(pybind11::module_& module);
void bind_programs(pybind11::module_& module);

/// A user's integer argument. The error, unlike pybind11's, names the op and the argument.
std::int64_t to_integer(std::string_view op, const char* name, pybind11::handle value);
std::optional<std::int64_t> to_optional_integer(std::string_view op, const char* name,
                                                pybind11::handle value);

}  // namespace ttnn_ccl::bindings
