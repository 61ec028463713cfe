// A reducer's accumulators. ttnn_ccl/_collectives/reducer.py adds the lock and the mesh tensors.
#include <pybind11/stl.h>

#include "bindings/fused.hpp"
#include "ops/accumulator.hpp"

namespace ttnn_ccl::bindings {
namespace {

constexpr const char* kAlloc = "alloc_reducer";
constexpr const char* kFinalize = "finalize_reducer";

class TorchAccumulator {
 public:
  static TorchAccumulator make(const std::shared_ptr<MeshDevice>& mesh, Shape shape,
                               py::handle like, int op, bool splits,
                               std::optional<std::variant<std::int64_t, double>> init,
                               py::handle cluster_axis) {
    const Counted counted(kAlloc);
    TorchHost host(kAlloc, mesh);
    ReducerOptions options{
        .op = static_cast<ReduceType>(op),
        .replication = splits ? Replication::None : Replication::All,
        .cluster_axis = to_optional_integer(kAlloc, "cluster_axis", cluster_axis)};
    if (init) std::visit([&](auto number) { options.init = number; }, *init);
    Accumulator accumulator(mesh, std::move(shape), torch::core_dtype(torch::view_of(kAlloc, like)),
                            options, host);
    py::object shards = host.finish(accumulator.memory());
    return {std::move(accumulator), std::move(shards)};
  }

  void start_with(py::handle init, AxisSet replicated) {
    const Counted counted(kAlloc);
    TorchHost host = host_for(kAlloc);
    const Tensor values = host.input(init, "init");
    values.set_replicated(replicated);
    accumulator_.start_with(values, host);
  }

  void update(AxisSet replicated, py::handle x, py::handle rows) {
    const OpScope scope("update_reducer");
    TorchHost host = host_for("update");
    const Tensor values = host.input(x, "x");
    values.set_replicated(replicated);
    std::optional<Tensor> borrowed;
    const Tensor* const index =
        rows.is_none() ? nullptr : &borrowed.emplace(host.input(rows, "index"));
    if (index != nullptr) index->set_replicated(replicated);
    accumulator_.check_update(values, index);
    accumulator_.update(values, index, host);
  }

  /// The result's shards, and the axes along which it is replicated.
  py::tuple finalize(py::handle dim, bool may_consume) {
    const OpScope scope(kFinalize);
    TorchHost host = host_for(kFinalize);
    host.adopt(accumulator_.memory(), shards_);
    const Tensor result =
        accumulator_.finalize(to_optional_integer(kFinalize, "dim", dim), may_consume, host);
    return py::make_tuple(host.finish(result), result.replicated());
  }

  /// `convert` is None, or a function from the shards of the sum to those in another dtype.
  py::list finalize_fused(const py::tuple& arguments, py::handle convert) {
    const OpScope scope(kFinalize);
    TorchHost host = host_for("all_reduce_fused");
    host.adopt(accumulator_.memory(), shards_);
    py::object converted;
    std::function<Tensor(const Tensor&)> conversion;
    if (!convert.is_none()) {
      conversion = [&](const Tensor& sum) {
        return host.input(converted = convert(host.finish(sum)));
      };
    }
    return run_fused(host, arguments, [&](AllReduceFusionOp fusion_op, FusedOptions& options) {
      return accumulator_.finalize_fused(fusion_op, std::move(options), conversion, host);
    });
  }

  /// The accumulators, and the axes along which their whole sum will be replicated.
  py::tuple contents() const {
    const ReducerLayout& layout = accumulator_.layout();
    return py::make_tuple(shards_, layout.replicated() | layout.parts());
  }

  bool is_consumed() const { return accumulator_.is_consumed(); }
  std::string describe() const { return accumulator_.describe(); }

 private:
  TorchAccumulator(Accumulator accumulator, py::object shards)
      : accumulator_(std::move(accumulator)), shards_(std::move(shards)) {}

  /// An update must not wait for other processes, so nothing asks for their shapes.
  TorchHost host_for(const char* op) const {
    TorchHost host(op, accumulator_.memory().mesh());
    host.assume_equal_shards();
    return host;
  }

  Accumulator accumulator_;
  py::object shards_;  // These may own the memory.
};

}  // namespace

void bind_reducer(py::module_& module) {
  py::class_<TorchAccumulator>(module, "Accumulator")
      .def(py::init(&TorchAccumulator::make))
      .def("start_with", &TorchAccumulator::start_with)
      .def("update", &TorchAccumulator::update, py::arg(), py::arg(), py::arg() = py::none())
      .def("finalize", &TorchAccumulator::finalize)
      .def("finalize_fused", &TorchAccumulator::finalize_fused)
      .def("contents", &TorchAccumulator::contents)
      .def("is_consumed", &TorchAccumulator::is_consumed)
      .def("describe", &TorchAccumulator::describe);
}

}  // namespace ttnn_ccl::bindings
