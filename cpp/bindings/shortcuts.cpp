// The usual call of the main collectives: on plain mesh tensors or torch tensors.
//
// Taking a ttnn_ccl.Tensor apart and making one in Python would be half the time of a small call.
// A shortcut returns None at anything unusual, and leaves that, and its errors, to the Python code.
#include <pybind11/gil_safe_call_once.h>
#include <structmember.h>

#include <algorithm>
#include <array>
#include <utility>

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
  void set(py::handle object, py::handle value) const {
    Py_XDECREF(std::exchange(place(object), value.inc_ref().ptr()));
  }

 private:
  PyObject*& place(py::handle object) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object.ptr()) + offset_);
  }

  Py_ssize_t offset_;
};

py::object interned(const char* text) {
  return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(text));
}

/// The members of a Python enum, which has the values 0, 1, ... of the C++ one.
template <class Enum>
class Members {
 public:
  explicit Members(const py::object& kind) : members_(kind) {}

  std::optional<Enum> find(py::handle value) const {
    for (Py_ssize_t code = 0; code < PyTuple_GET_SIZE(members_.ptr()); ++code) {
      if (PyTuple_GET_ITEM(members_.ptr(), code) == value.ptr()) return static_cast<Enum>(code);
    }
    return std::nullopt;
  }

 private:
  py::tuple members_;
};

/// The parameters that a shortcut takes.
enum Parameter : std::uint8_t {
  kTensor,
  kDim,
  kSplitDim,
  kConcatDim,
  kMathOp,
  kStrategy,
  kClusterAxis,
  kMeshDevice,
  kNumLinks,
  kTopology,
  kOutput,
  kParameters
};

/// See ttnn_ccl/_mesh/tensor.py and ttnn_ccl/_mesh/replication.py.
struct Package {
  py::object tensor = py::module_::import("ttnn_ccl._mesh.tensor").attr("Tensor");
  Slot base{tensor, "_base"};
  Slot data{tensor, "_data"};
  Slot dtype{tensor, "_dtype"};
  Slot layout{tensor, "_layout"};
  Slot memory_config{tensor, "_memory_config"};
  Slot mesh{tensor, "_mesh"};
  Slot origin{tensor, "_origin"};
  Slot shape{tensor, "_shape"};

  py::module_ replication_module = py::module_::import("ttnn_ccl._mesh.replication");
  py::object origin_type = replication_module.attr("Origin");
  long replicated_level = replication_module.attr("REPLICATED").cast<long>();
  Slot is_exposed{origin_type, "is_exposed"};
  Slot mapping{origin_type, "mapping"};
  Slot mesh_shape{origin_type, "shape"};
  Slot replication{origin_type, "replication"};
  Slot writes{origin_type, "writes"};

  py::module_ enums = py::module_::import("ttnn_ccl._base.enums");
  Members<Topology> topologies{enums.attr("Topology")};
  Members<ReduceType> reduce_types{enums.attr("ReduceType")};
  Members<AllReduceStrategy> strategies{enums.attr("AllReduceStrategy")};
  py::tuple block_floats = py::module_::import("ttnn_ccl._base.dtypes").attr("BLOCK_FLOATS");
  py::object implicit_mesh = py::module_::import("ttnn_ccl._collectives.operands").attr("implicit_mesh");
  py::object mesh_type = py::module_::import("ttnn_ccl._mesh.device").attr("MeshDevice");
  py::object is_open_name = interned("_is_open");
  py::object core_name = interned("_direct_core");
  py::object shape_name = interned("_shape");
  std::array<py::object, kParameters> parameters{
      interned("input_tensor"), interned("dim"),          interned("split_dim"),
      interned("concat_dim"),   interned("math_op"),      interned("strategy"),
      interned("cluster_axis"), interned("mesh_device"),  interned("num_links"),
      interned("topology"),     interned("output_tensor")};
};

const Package& package() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<Package> storage;
  return storage.call_once_and_store_result([] { return Package{}; }).get_stored();
}

bool is_plain(py::handle tensor) {
  const Package& in = package();
  if (!py::type::handle_of(tensor).is(in.tensor) || !in.data.of(tensor)) return false;
  for (const py::handle block : in.block_floats) {
    if (in.dtype.of(tensor).is(block)) return false;
  }
  const py::handle mesh = in.mesh.of(tensor);
  const py::handle origin = in.origin.of(tensor);
  return !in.data.of(tensor).is_none() && in.base.of(tensor).is_none() && !mesh.is_none() &&
         py::type::handle_of(origin).is(in.origin_type) &&
         in.is_exposed.of(origin).ptr() == Py_False &&
         in.mesh_shape.of(origin).is(mesh.attr(in.shape_name));
}

py::object new_object(py::handle python_type) {
  auto* const type = reinterpret_cast<PyTypeObject*>(python_type.ptr());
  auto object = py::reinterpret_steal<py::object>(type->tp_alloc(type, 0));
  if (!object) throw py::error_already_set();
  return object;
}

/// As make_tensor does it.
py::object result_for(py::handle input, py::handle data, long replication) {
  const Package& in = package();
  const py::object origin = new_object(in.origin_type);
  in.replication.set(origin, py::int_(replication));
  in.mesh_shape.set(origin, in.mesh_shape.of(in.origin.of(input)));
  in.mapping.set(origin, Py_None);
  in.is_exposed.set(origin, Py_False);
  in.writes.set(origin, py::int_(0));

  py::object result = new_object(in.tensor);
  in.data.set(result, data);
  in.origin.set(result, origin);
  for (const Slot& kept : {in.mesh, in.layout, in.memory_config}) kept.set(result, kept.of(input));
  for (const Slot& unset : {in.base, in.dtype, in.shape}) unset.set(result, Py_None);
  return result;
}

/// As Origin.write does it.
py::object written(py::handle output, long replication) {
  const Package& in = package();
  const py::handle origin = in.origin.of(output);
  in.replication.set(origin, py::int_(replication));
  in.mapping.set(origin, Py_None);
  in.writes.set(origin, py::int_(PyLong_AsLong(in.writes.of(origin).ptr()) + 1));
  return py::reinterpret_borrow<py::object>(output);
}

/// A call's arguments, as the user gave them. Those left out are None.
class Arguments {
 public:
  /// Nothing, unless the call fits the parameters `by_position` and `by_keyword_only`.
  static std::optional<Arguments> of(py::handle positional, py::handle keywords,
                                     std::initializer_list<Parameter> by_position,
                                     std::initializer_list<Parameter> by_keyword_only) {
    Arguments given;
    const auto count = static_cast<std::size_t>(PyTuple_GET_SIZE(positional.ptr()));
    if (count > by_position.size()) return std::nullopt;
    for (std::size_t i = 0; i < count; ++i) {
      given.values_[by_position.begin()[i]] = PyTuple_GET_ITEM(positional.ptr(), i);
    }
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(keywords.ptr(), &at, &name, &value) != 0;) {
      const auto takes = [&](Parameter parameter) {
        // Python interns the keywords that are spelled out in a call.
        return name == package().parameters[parameter].ptr() &&
               std::exchange(given.values_[parameter], value) == nullptr;
      };
      if (std::ranges::none_of(by_position, takes) &&
          std::ranges::none_of(by_keyword_only, takes)) {
        return std::nullopt;
      }
    }
    return given;
  }

  bool has(Parameter parameter) const { return values_[parameter] != nullptr; }
  py::handle operator[](Parameter parameter) const {
    return has(parameter) ? values_[parameter] : Py_None;
  }

 private:
  std::array<PyObject*, kParameters> values_{};
};

CallOptions options_of(const char* name, const Arguments& given, Topology topology, Host& host) {
  return {.cluster_axis = to_optional_integer(name, "cluster_axis", given[kClusterAxis]),
          .topology = topology,
          .num_links = to_optional_integer(name, "num_links", given[kNumLinks]).value_or(1),
          .host = &host};
}

/// With `joins`, the members of a group end up as replicas, and else with a part each.
template <class Op>
py::object run_on_mesh(const char* name, const Arguments& given, Topology topology, bool joins,
                       const Op& op) {
  const Package& in = package();
  const py::handle tensor = given[kTensor];
  const py::handle output = given[kOutput];
  if (!is_plain(tensor)) return py::none();
  const py::handle mesh = in.mesh.of(tensor);
  if (!given[kMeshDevice].is_none() && !given[kMeshDevice].is(mesh)) return py::none();
  if (!output.is_none() && !(is_plain(output) && in.mesh.of(output).is(mesh))) return py::none();
  const py::object core = mesh.attr(in.core_name);
  const long before = PyLong_AsLong(in.replication.of(in.origin.of(tensor)).ptr());
  if (core.is_none() || before < 0) return py::none();

  // Another thread may deallocate the tensor while the op has let go of the GIL.
  const auto data = py::reinterpret_borrow<py::object>(in.data.of(tensor));
  const OpScope scope(name);
  TorchHost host(name, core.cast<std::shared_ptr<MeshDevice>>(), TorchHost::Results::Stack);
  CallOptions options = options_of(name, given, topology, host);
  const Tensor input = host.input(data);
  if (!output.is_none()) options.output = host.output(in.data.of(output));
  const py::object shards = host.finish(op(input, options));

  const long axes =
      in.replicated_level * (options.cluster_axis ? 1 << *options.cluster_axis : 0b11);
  const long after = joins ? before | axes : before & ~axes;
  return output.is_none() ? result_for(tensor, shards, after) : written(output, after);
}

/// The mesh that a list runs on, or None if the Python code must look into that.
py::object mesh_for_list(const char* name, const Arguments& given, const py::tuple& shards) {
  const Package& in = package();
  if (const py::handle mesh = given[kMeshDevice]; !mesh.is_none()) {
    const bool is_usable =
        py::type::handle_of(mesh).is(in.mesh_type) && mesh.attr(in.is_open_name).ptr() == Py_True;
    return py::reinterpret_borrow<py::object>(is_usable ? mesh : Py_None);
  }
  if (!given[kClusterAxis].is_none()) return py::none();
  const py::tuple gpus(shards.size());
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const dlpack::View view = torch::view_of(name, PyTuple_GET_ITEM(shards.ptr(), i));
    gpus[i] = view.device_type == dlpack::DeviceType::Cuda ? view.device_index : -1;
  }
  return in.implicit_mesh(gpus);
}

/// For a list of torch tensors that autograd does not follow.
template <class Op>
py::object run_on_list(const char* name, const Arguments& given, Topology topology, const Op& op) {
  const py::tuple shards(py::reinterpret_borrow<py::object>(given[kTensor]));
  if (!given[kOutput].is_none() || shards.empty() || shards.size() > kMaxDevices) return py::none();
  for (const py::handle shard : shards) {
    if (!torch::is_plain_without_gradient(shard)) return py::none();
  }
  const py::object mesh = mesh_for_list(name, given, shards);
  if (mesh.is_none()) return py::none();
  const OpScope scope(name);
  TorchHost host(name, mesh.attr(package().core_name).cast<std::shared_ptr<MeshDevice>>(),
                 TorchHost::Results::Views);
  return py::list(host.finish(op(host.input(shards), options_of(name, given, topology, host))));
}

template <class Op>
py::object run(const char* name, const Arguments& given, bool joins, const Op& op) {
  const auto topology =
      given[kTopology].is_none() ? Topology::Direct : package().topologies.find(given[kTopology]);
  if (!topology) return py::none();
  return PyList_CheckExact(given[kTensor].ptr()) ? run_on_list(name, given, *topology, op)
                                                 : run_on_mesh(name, given, *topology, joins, op);
}

py::object try_all_gather(py::handle positional, py::handle keywords) {
  const auto given = Arguments::of(positional, keywords, {kTensor, kDim, kClusterAxis, kMeshDevice},
                                   {kNumLinks, kTopology, kOutput});
  if (!given || !given->has(kDim)) return py::none();
  return run("all_gather", *given, true, [&](const Tensor& input, const CallOptions& options) {
    return all_gather(input, to_integer("all_gather", "dim", (*given)[kDim]), options);
  });
}

py::object try_line_all_gather(py::handle positional, py::handle keywords) {
  constexpr const char* kOp = "line_all_gather";
  const auto given = Arguments::of(positional, keywords, {kTensor, kDim, kClusterAxis, kMeshDevice},
                                   {kNumLinks, kOutput});
  if (!given || !given->has(kDim)) return py::none();
  return run(kOp, *given, true, [&](const Tensor& input, const CallOptions& options) {
    return line_all_gather(input, to_integer(kOp, "dim", (*given)[kDim]), options);
  });
}

py::object try_all_to_all(py::handle positional, py::handle keywords) {
  constexpr const char* kOp = "all_to_all";
  const auto given = Arguments::of(positional, keywords, {kTensor, kSplitDim, kConcatDim},
                                   {kClusterAxis, kMeshDevice, kNumLinks, kTopology, kOutput});
  if (!given || !given->has(kSplitDim) || !given->has(kConcatDim)) return py::none();
  return run(kOp, *given, false, [&](const Tensor& input, const CallOptions& options) {
    return all_to_all(input, to_integer(kOp, "split_dim", (*given)[kSplitDim]),
                      to_integer(kOp, "concat_dim", (*given)[kConcatDim]), options);
  });
}

py::object try_reduce_scatter(py::handle positional, py::handle keywords) {
  const auto given = Arguments::of(positional, keywords, {kTensor, kDim, kMathOp},
                                   {kClusterAxis, kMeshDevice, kNumLinks, kTopology, kOutput});
  if (!given || (*given)[kDim].is_none()) return py::none();
  const auto op =
      given->has(kMathOp) ? package().reduce_types.find((*given)[kMathOp]) : ReduceType::Sum;
  if (!op) return py::none();
  return run("reduce_scatter", *given, false, [&](const Tensor& input, const CallOptions& options) {
    return reduce_scatter(input, to_integer("reduce_scatter", "dim", (*given)[kDim]), *op, options);
  });
}

py::object try_all_reduce(py::handle positional, py::handle keywords) {
  const auto given =
      Arguments::of(positional, keywords, {kTensor, kMathOp},
                    {kStrategy, kClusterAxis, kMeshDevice, kNumLinks, kTopology, kOutput});
  if (!given) return py::none();
  const Package& in = package();
  const auto op = given->has(kMathOp) ? in.reduce_types.find((*given)[kMathOp]) : ReduceType::Sum;
  const auto how =
      given->has(kStrategy) ? in.strategies.find((*given)[kStrategy]) : AllReduceStrategy::Auto;
  if (!op || !how) return py::none();
  return run("all_reduce", *given, true, [&](const Tensor& input, const CallOptions& options) {
    return all_reduce(input, *op, options, *how);
  });
}

}  // namespace

void bind_shortcuts(py::module_& module) {
  py::dict shortcuts;
  shortcuts["all_gather"] = py::cpp_function(&try_all_gather);
  shortcuts["line_all_gather"] = py::cpp_function(&try_line_all_gather);
  shortcuts["all_to_all"] = py::cpp_function(&try_all_to_all);
  shortcuts["reduce_scatter"] = py::cpp_function(&try_reduce_scatter);
  shortcuts["all_reduce"] = py::cpp_function(&try_all_reduce);
  module.attr("SHORTCUTS") = shortcuts;
}

}  // namespace ttnn_ccl::bindings
