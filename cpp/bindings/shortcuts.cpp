// The usual call of the main collectives: on plain mesh tensors or torch tensors.
//
// Taking a ttnn_ccl.Tensor apart and making one in Python would be half the time of a small call.
// A shortcut returns None at anything unusual, and leaves that, and its errors, to the Python code.
#include <pybind11/gil_safe_call_once.h>

#include <algorithm>
#include <array>
#include <utility>

#include "bindings/tensor.hpp"
#include "bindings/torch_host.hpp"
#include "ops/collectives.hpp"

namespace ttnn_ccl::bindings {
namespace {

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

/// Looked up once, as a small call has only microseconds to spend.
struct Package {
  py::object tensor_type = registered("Tensor");
  py::object origin_type = registered("Origin");
  py::object mesh_type = registered("MeshDevice");
  long replicated_level = registered("REPLICATED").cast<long>();
  Members<Topology> topologies{registered("Topology")};
  Members<ReduceType> reduce_types{registered("ReduceType")};
  Members<AllReduceStrategy> strategies{registered("AllReduceStrategy")};
  py::tuple block_floats = registered("BLOCK_FLOATS");
  py::object implicit_mesh = registered("implicit_mesh");
  py::object is_open_name = interned("_is_open");
  py::object core_name = interned("_core");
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

/// A live tensor on a mesh, which is no view and no block float, and whose origin needs no thought.
struct PlainTensor {
  static std::optional<PlainTensor> of(py::handle object) {
    const Package& in = package();
    auto* const tensor = fields_of<TensorObject>(object, in.tensor_type);
    auto* const origin = tensor ? fields_of<OriginObject>(tensor->origin, in.origin_type) : nullptr;
    const auto is_its_dtype = [&](py::handle dtype) { return tensor->dtype.is(dtype); };
    if (origin == nullptr || origin->is_exposed.ptr() != Py_False || tensor->data.is_none() ||
        !tensor->base.is_none() || tensor->mesh.is_none() ||
        !origin->shape.is(tensor->mesh.attr(in.shape_name)) ||
        std::any_of(in.block_floats.begin(), in.block_floats.end(), is_its_dtype)) {
      return std::nullopt;
    }
    return PlainTensor{*tensor, *origin};
  }

  /// A new tensor like this one, with other `shards`.
  py::object with(py::object shards, long replication) const {
    const auto make = [](py::handle python_type) {
      auto* const type = reinterpret_cast<PyTypeObject*>(python_type.ptr());
      return checked(type->tp_alloc(type, 0));
    };
    py::object result = make(package().tensor_type);
    auto& made = *reinterpret_cast<TensorObject*>(result.ptr());
    made.origin = make(package().origin_type);
    reinterpret_cast<OriginObject*>(made.origin.ptr())->start(py::int_(replication), origin.shape);
    made.base = made.dtype = made.shape = py::none();
    made.data = std::move(shards);
    made.mesh = tensor.mesh;
    made.layout = tensor.layout;
    made.memory_config = tensor.memory_config;
    return result;
  }

  /// As Origin.write does it.
  void record_write(long replication) const {
    origin.replication = py::int_(replication);
    origin.mapping = py::none();
    origin.writes = py::int_(PyLong_AsLong(origin.writes.ptr()) + 1);
  }

  TensorObject& tensor;
  OriginObject& origin;
};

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
  const auto plain = PlainTensor::of(given[kTensor]);
  const auto output = PlainTensor::of(given[kOutput]);
  const long before = plain ? PyLong_AsLong(plain->origin.replication.ptr()) : -1;
  if (!plain || before < 0) return py::none();
  const py::handle mesh = plain->tensor.mesh;
  if (!given[kMeshDevice].is_none() && !given[kMeshDevice].is(mesh)) return py::none();
  if (!given[kOutput].is_none() && !(output && output->tensor.mesh.is(mesh))) return py::none();

  // Another thread may deallocate the tensor while the op has let go of the GIL.
  const py::object data = plain->tensor.data;
  const OpScope scope(name);
  TorchHost host(name, mesh.attr(in.core_name).cast<std::shared_ptr<MeshDevice>>());
  CallOptions options = options_of(name, given, topology, host);
  const Tensor input = host.input(data);
  if (output) options.output = host.output(py::object(output->tensor.data));
  py::object shards = host.finish(op(input, options));

  const long axes =
      in.replicated_level * (options.cluster_axis ? 1 << *options.cluster_axis : 0b11);
  const long after = joins ? before | axes : before & ~axes;
  if (!output) return plain->with(std::move(shards), after);
  output->record_write(after);
  return py::reinterpret_borrow<py::object>(given[kOutput]);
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
    gpus[i] = torch::gpu_of(view).value_or(-1);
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
