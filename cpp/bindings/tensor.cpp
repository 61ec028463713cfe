// These types use Python's own C API. pybind11's take several times as long to make and to read.
#include "bindings/tensor.hpp"

#include <structmember.h>

#include <cstddef>

namespace ttnn_ccl::bindings {
namespace {

PyMemberDef origin_members[] = {
    {"shape", T_OBJECT_EX, offsetof(OriginObject, shape), 0, nullptr},
    {"mapping", T_OBJECT_EX, offsetof(OriginObject, mapping), 0, nullptr},
    {"replication", T_OBJECT_EX, offsetof(OriginObject, replication), 0, nullptr},
    {"writes", T_OBJECT_EX, offsetof(OriginObject, writes), 0, nullptr},
    {"is_exposed", T_OBJECT_EX, offsetof(OriginObject, is_exposed), 0, nullptr},
    {}};

PyMemberDef tensor_members[] = {
    {"_data", T_OBJECT_EX, offsetof(TensorObject, data), 0, nullptr},
    {"_mesh", T_OBJECT_EX, offsetof(TensorObject, mesh), 0, nullptr},
    {"_origin", T_OBJECT_EX, offsetof(TensorObject, origin), 0, nullptr},
    {"_layout", T_OBJECT_EX, offsetof(TensorObject, layout), 0, nullptr},
    {"_memory_config", T_OBJECT_EX, offsetof(TensorObject, memory_config), 0, nullptr},
    {"_base", T_OBJECT_EX, offsetof(TensorObject, base), 0, nullptr},
    {"_dtype", T_OBJECT_EX, offsetof(TensorObject, dtype), 0, nullptr},
    {"_shape", T_OBJECT_EX, offsetof(TensorObject, shape), 0, nullptr},
    {}};

/// A base class with the fields `kMembers`, which all hold objects: Python reads those fastest.
template <PyMemberDef* kMembers>
struct Record {
  static PyObject*& field(PyObject* self, const PyMemberDef* member) {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(self) + member->offset);
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    for (auto* member = kMembers; member->name != nullptr; ++member) Py_VISIT(field(self, member));
    return 0;
  }

  static int clear(PyObject* self) {
    for (auto* member = kMembers; member->name != nullptr; ++member) Py_CLEAR(field(self, member));
    return 0;
  }

  static void deallocate(PyObject* self) {
    PyTypeObject* const type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    type->tp_free(self);
    Py_DECREF(type);
  }

  /// Its __slots__ names the fields, which is how copy and pickle find them.
  static py::object make_type(const char* name, int bytes, initproc initialize) {
    PyType_Slot slots[] = {{Py_tp_members, kMembers},
                           {Py_tp_init, reinterpret_cast<void*>(initialize)},
                           {Py_tp_traverse, reinterpret_cast<void*>(&traverse)},
                           {Py_tp_clear, reinterpret_cast<void*>(&clear)},
                           {Py_tp_dealloc, reinterpret_cast<void*>(&deallocate)},
                           {}};
    PyType_Spec spec{name, bytes, 0, Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    py::object type = checked(PyType_FromSpec(&spec));
    py::list names;
    for (auto* member = kMembers; member->name != nullptr; ++member) names.append(member->name);
    type.attr("__slots__") = py::tuple(names);
    return type;
  }
};

/// Origin(replication, shape, mapping=None)
int initialize_origin(PyObject* self, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* replication = nullptr;
  PyObject* shape = nullptr;
  PyObject* mapping = Py_None;
  if (PyArg_UnpackTuple(arguments, "Origin", 2, 3, &replication, &shape, &mapping) == 0) return -1;
  reinterpret_cast<OriginObject*>(self)->start(replication, shape, mapping);
  return 0;
}

}  // namespace

void OriginObject::start(py::handle new_replication, py::handle new_shape, py::handle new_mapping) {
  replication = py::reinterpret_borrow<py::object>(new_replication);
  shape = py::reinterpret_borrow<py::object>(new_shape);
  mapping = py::reinterpret_borrow<py::object>(new_mapping);
  writes = py::int_(0);
  is_exposed = py::bool_(false);
}

void bind_tensor(py::module_& module) {
  module.attr("Origin") =
      Record<origin_members>::make_type("_core.Origin", sizeof(OriginObject), &initialize_origin);
  module.attr("Tensor") =
      Record<tensor_members>::make_type("_core.Tensor", sizeof(TensorObject), nullptr);
}

}  // namespace ttnn_ccl::bindings
