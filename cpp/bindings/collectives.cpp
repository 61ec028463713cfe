#include "ops/collectives.hpp"

#include "bindings/bindings.hpp"
#include "bindings/torch_host.hpp"

namespace ttnn_ccl::bindings {
namespace {

/// Binds a collective. All take the same leading arguments, then their `Own`, and return the
/// output's shards with the axes along which those are replicated.
template <class... Own, class Op>
void bind(py::module_& module, const char* name, Op op) {
  module.def(name, [name, op](const std::shared_ptr<MeshDevice>& mesh, py::handle shards,
                              AxisSet replicated, bool stack_results, py::handle output,
                              py::handle cluster_axis, int topology, py::handle num_links,
                              Own... own) {
    TorchHost host(name, mesh, stack_results);
    const Tensor input = host.input(shards);
    input.set_replicated(replicated);
    CallOptions options;
    options.host = &host;
    options.topology = static_cast<Topology>(topology);
    options.cluster_axis = to_optional_integer(name, "cluster_axis", cluster_axis);
    options.num_links = to_optional_integer(name, "num_links", num_links).value_or(1);
    if (!output.is_none()) options.output = host.output(output);
    const Tensor result = op(input, options, own...);
    return py::make_tuple(host.finish(result), result.replicated());
  });
}

}  // namespace

void bind_collectives(py::module_& module) {
  bind<py::handle>(module, "all_gather", [](auto& input, auto& options, py::handle dim) {
    return all_gather(input, to_integer("all_gather", "dim", dim), options);
  });
  bind<py::handle>(module, "line_all_gather", [](auto& input, auto& options, py::handle dim) {
    return line_all_gather(input, to_integer("line_all_gather", "dim", dim), options);
  });
  bind<py::handle, int>(module, "reduce_scatter",
                        [](auto& input, auto& options, py::handle dim, int op) {
                          return reduce_scatter(input, to_integer("reduce_scatter", "dim", dim),
                                                static_cast<ReduceType>(op), options);
                        });
  bind<int, int>(module, "all_reduce", [](auto& input, auto& options, int op, int strategy) {
    return all_reduce(input, static_cast<ReduceType>(op), options,
                      static_cast<AllReduceStrategy>(strategy));
  });
}

}  // namespace ttnn_ccl::bindings
