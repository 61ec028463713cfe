// The fields of a mesh tensor and of its origin. Python's Tensor and Origin derive from these two
// types, so that C++ can take a tensor apart, and make one, without a lookup by name.
#pragma once

#include "bindings/bindings.hpp"

namespace ttnn_ccl::bindings {

/// ttnn_ccl/_mesh/replication.py says what the fields mean.
struct OriginObject {
  void start(py::handle new_replication, py::handle new_shape, py::handle new_mapping = Py_None);

  PyObject head;
  py::object shape;
  py::object mapping;
  py::object replication;
  py::object writes;
  py::object is_exposed;
};

/// ttnn_ccl/_mesh/tensor.py says what the fields mean. Those that were never set are null.
struct TensorObject {
  PyObject head;
  py::object data;
  py::object mesh;
  py::object origin;
  py::object layout;
  py::object memory_config;
  py::object base;
  py::object dtype;
  py::object shape;
};

/// The fields of `object` if its class is exactly `type`, which derives from `Object`. Else null.
template <class Object>
Object* fields_of(py::handle object, py::handle type) {
  return object && py::type::handle_of(object).is(type) ? reinterpret_cast<Object*>(object.ptr())
                                                        : nullptr;
}

}  // namespace ttnn_ccl::bindings
