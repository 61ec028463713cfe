// The usual call of the three main collectives: a plain mesh tensor in, and a new one out.
//
// Taking a ttnn_ccl.Tensor apart and making one in Python would be half the time of a small call.
// A shortcut returns None at anything unusual, and leaves that, and its errors, to the Python code.
#include <pybind11/gil_safe_call_once.h>
#include <structmember.h>

#include "bindings/bindings.hpp"
#include "bindings/torch_host.hpp"
#include "ops/collectives.hpp"

namespace ttnn_ccl::bindings {
namespace {

/// One of the `__slots__` of a Python class.
class Slot {
 public:
  Slot(py::handle type, const char* name)
      : offset_(reinterpret_cast<PyMemberDescrObject*>(type.attr(name).ptr())->d_member->offset) {}

  py::handle of(py::handle object) const { return place(object); }
  /// The slot must be empty, as in a new object.
  void fill(py::handle object, py::handle value) const { place(object) = value.inc_ref().ptr(); }

 private:
  PyObject*& place(py::handle object) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object.ptr()) + offset_);
  }

  Py_ssize_t offset_;
};

py::object interned(const char* text) {
  return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(text));
}

/// See ttnn_ccl/_tensor.py.
struct Package {
  py::object tensor = py::module_::import("ttnn_ccl._tensor").attr("Tensor");
  Slot base{tensor, "_base"};
  Slot data{tensor, "_data"};
  Slot dtype{tensor, "_dtype"};
  Slot layout{tensor, "_layout"};
  Slot mapping{tensor, "_mapping"};
  Slot memory_config{tensor, "_memory_config"};
  Slot mesh{tensor, "_mesh"};
  Slot mesh_shape{tensor, "_mesh_shape"};
  Slot replicated{tensor, "_replicated"};
  Slot shape{tensor, "_shape"};

  py::module_ enums = py::module_::import("ttnn_ccl._enums");
  py::object topology = enums.attr("Topology");
  py::object reduce_type = enums.attr("ReduceType");
  py::object strategy = enums.attr("AllReduceStrategy");
  py::tuple block_floats = py::module_::import("ttnn_ccl._dtypes").attr("BLOCK_FLOATS");
  py::object core_name = interned("_direct_core");
  py::object shape_name = interned("_shape");
  py::object value_name = interned("_value_");
};

const Package& package() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<Package> storage;
  return storage.call_once_and_store_result([] { return Package{}; }).get_stored();
}

template <class Enum>
std::optional<Enum> member_of(py::handle kind, py::handle value) {
  if (!py::type::handle_of(value).is(kind)) return std::nullopt;
  return static_cast<Enum>(value.attr(package().value_name).template cast<int>());
}

bool is_plain(py::handle tensor) {
  const Package& in = package();
  if (!py::type::handle_of(tensor).is(in.tensor) || !in.data.of(tensor)) return false;
  for (const py::handle block : in.block_floats) {
    if (in.dtype.of(tensor).is(block)) return false;
  }
  const py::handle mesh = in.mesh.of(tensor);
  return !in.data.of(tensor).is_none() && in.base.of(tensor).is_none() && !mesh.is_none() &&
         in.mesh_shape.of(tensor).is(mesh.attr(in.shape_name));
}

/// As make_tensor does it.
py::object result_for(py::handle input, py::handle data, AxisSet replicated) {
  const Package& in = package();
  auto* const type = reinterpret_cast<PyTypeObject*>(in.tensor.ptr());
  auto result = py::reinterpret_steal<py::object>(type->tp_alloc(type, 0));
  if (!result) throw py::error_already_set();
  in.data.fill(result, data);
  in.replicated.fill(result, py::int_(replicated));
  for (const Slot& kept : {in.mesh, in.mesh_shape, in.layout, in.memory_config}) {
    kept.fill(result, kept.of(input));
  }
  for (const Slot& unset : {in.base, in.dtype, in.mapping, in.shape}) unset.fill(result, Py_None);
  return result;
}

template <class Op>
py::object run(const char* name, py::handle tensor, py::handle cluster_axis, py::handle topology,
               py::handle num_links, const Op& op) {
  const Package& in = package();
  const auto links =
      topology.is_none() ? Topology::Direct : member_of<Topology>(in.topology, topology);
  if (!links || !is_plain(tensor)) return py::none();

  const py::object core = in.mesh.of(tensor).attr(in.core_name);
  if (core.is_none()) return py::none();

  // Another thread may deallocate the tensor while the op has let go of the GIL.
  const auto data = py::reinterpret_borrow<py::object>(in.data.of(tensor));
  const OpScope scope(name);
  TorchHost host(name, core.cast<std::shared_ptr<MeshDevice>>(), TorchHost::Results::Stack);
  const CallOptions options{
      .cluster_axis = to_optional_integer(name, "cluster_axis", cluster_axis),
      .topology = *links,
      .num_links = to_optional_integer(name, "num_links", num_links).value_or(1),
      .host = &host};
  const Tensor result = op(host.input(data, in.replicated.of(tensor).cast<AxisSet>()), options);
  return result_for(tensor, host.finish(result), result.replicated());
}

py::object try_all_gather(py::handle tensor, py::handle axis, py::handle topology, py::handle links,
                          py::handle dim) {
  return run("all_gather", tensor, axis, topology, links,
             [&](const Tensor& input, const CallOptions& options) {
               return all_gather(input, to_integer("all_gather", "dim", dim), options);
             });
}

py::object try_reduce_scatter(py::handle tensor, py::handle axis, py::handle topology,
                              py::handle links, py::handle dim, py::handle math_op) {
  const auto op =
      math_op.is_none() ? ReduceType::Sum : member_of<ReduceType>(package().reduce_type, math_op);
  if (!op) return py::none();
  return run("reduce_scatter", tensor, axis, topology, links,
             [&](const Tensor& input, const CallOptions& options) {
               return reduce_scatter(input, to_integer("reduce_scatter", "dim", dim), *op, options);
             });
}

py::object try_all_reduce(py::handle tensor, py::handle axis, py::handle topology, py::handle links,
                          py::handle math_op, py::handle strategy) {
  const auto op = member_of<ReduceType>(package().reduce_type, math_op);
  const auto how = member_of<AllReduceStrategy>(package().strategy, strategy);
  if (!op || !how) return py::none();
  return run("all_reduce", tensor, axis, topology, links,
             [&](const Tensor& input, const CallOptions& options) {
               return all_reduce(input, *op, options, *how);
             });
}

}  // namespace

void bind_shortcuts(py::module_& module) {
  module.def("try_all_gather", &try_all_gather);
  module.def("try_reduce_scatter", &try_reduce_scatter);
  module.def("try_all_reduce", &try_all_reduce);
}

}  // namespace ttnn_ccl::bindings
