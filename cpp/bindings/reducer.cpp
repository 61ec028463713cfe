// The part of a reducer that needs no collective. ttnn_ccl/_collectives/reducer.py has the rest.
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/torch_host.hpp"
#include "ops/accumulator.hpp"

namespace ttnn_ccl::bindings {
namespace {

constexpr auto kStack = TorchHost::Results::Stack;

class TorchAccumulator {
 public:
  /// `mesh` holds the shards of this process, the first of which is `first_device` of `dims`.
  static TorchAccumulator make(const std::shared_ptr<MeshDevice>& mesh, Shape dims,
                               int first_device, Shape shape, py::handle like, int op, bool splits,
                               std::optional<std::variant<std::int64_t, double>> init,
                               py::handle cluster_axis) {
    constexpr const char* kOp = "alloc_reducer";
    const Counted counted(kOp);
    TorchHost host(kOp, mesh, kStack);
    ReducerOptions options{.op = static_cast<ReduceType>(op),
                           .replication = splits ? Replication::None : Replication::All,
                           .cluster_axis = to_optional_integer(kOp, "cluster_axis", cluster_axis)};
    if (init) std::visit([&](auto number) { options.init = number; }, *init);
    Accumulator accumulator(mesh, std::move(shape), torch::core_dtype(torch::view_of(kOp, like)),
                            options, host, {{MeshShape(std::move(dims)), first_device}});
    return {mesh, std::move(accumulator), host.only_result()};
  }

  void start_with(py::handle init, AxisSet replicated) {
    const Counted counted("alloc_reducer");
    TorchHost host("alloc_reducer", mesh_, kStack);
    const Tensor values = host.input(init, "init");
    values.set_replicated(replicated);
    accumulator_.check_init(values);
    accumulator_.add(values, nullptr, host);
  }

  /// Returns the cluster_axis, in a tuple, of a collective that must come first. The update is then
  /// given again, with `is_collected`.
  py::object update(AxisSet replicated, bool is_collected, py::handle x, py::handle rows) {
    const OpScope scope("update_reducer");
    TorchHost host("update", mesh_, kStack);
    const Tensor values = host.input(x, "x");
    values.set_replicated(replicated);
    std::optional<Tensor> borrowed;
    const Tensor* const index =
        rows.is_none() ? nullptr : &borrowed.emplace(host.input(rows, "index"));
    if (index != nullptr) index->set_replicated(replicated);
    if (!is_collected) accumulator_.check_update(values, index);
    if (const AxisSet far = accumulator_.out_of_reach(values, index)) {
      return py::make_tuple(accumulator_.layout().axis_of(far));
    }
    accumulator_.add(values, index, host);
    return py::none();
  }

  py::tuple route(py::handle given_dim, bool is_fused) const {
    const auto dim = to_optional_integer("finalize_reducer", "dim", given_dim);
    accumulator_.check_finalize(dim, is_fused);
    const Route route = accumulator_.layout().route(dim.has_value());
    return py::make_tuple(static_cast<int>(route.collective), route.cluster_axis, route.partitions);
  }

  py::tuple totals() {
    const Counted counted("finalize_reducer");
    TorchHost host("finalize_reducer", mesh_, kStack);
    return py::make_tuple(shards_, accumulator_.totals(host).replicated());
  }

  std::string describe() const { return accumulator_.describe(); }

 private:
  TorchAccumulator(std::shared_ptr<MeshDevice> mesh, Accumulator accumulator, py::object shards)
      : mesh_(std::move(mesh)), accumulator_(std::move(accumulator)), shards_(std::move(shards)) {}

  std::shared_ptr<MeshDevice> mesh_;
  Accumulator accumulator_;
  py::object shards_;  // On a GPU, these own the memory.
};

}  // namespace

void bind_reducer(py::module_& module) {
  py::class_<TorchAccumulator>(module, "Accumulator")
      .def(py::init(&TorchAccumulator::make))
      .def("start_with", &TorchAccumulator::start_with)
      .def("update", &TorchAccumulator::update, py::arg(), py::arg(), py::arg(),
           py::arg() = py::none())
      .def("route", &TorchAccumulator::route)
      .def("totals", &TorchAccumulator::totals)
      .def("describe", &TorchAccumulator::describe);
}

}  // namespace ttnn_ccl::bindings
