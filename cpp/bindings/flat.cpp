// torch.distributed's collectives, on each process's own torch tensors.
#include "ops/flat.hpp"

#include <pybind11/stl.h>

#include "bindings/process_group.hpp"
#include "bindings/torch_host.hpp"

namespace ttnn_ccl::bindings {
namespace {

using Counts = std::optional<std::vector<std::int64_t>>;

/// The tensors of one call as parts. An operand is a tensor, or a list with one for each rank.
class Operands {
 public:
  /// All tensors must have the dtype and the device of the first one in `leader`.
  Operands(std::string_view op, ProcessGroup& group, py::handle leader)
      : Operands(op, group, first_view(op, leader)) {}

  int rank() const { return mesh_.own_device().value(); }

  Part output(py::handle tensor) {
    return written_.emplace_back(part_of(host_.dense_view(tensor, rank(), 0, true)));
  }

  /// Must follow the outputs: it is copied if it overlaps them, unless `is_in_place(part)`.
  Part input(py::handle tensor, const std::function<bool(Part)>& is_in_place = {}) {
    const Part part = part_of(host_.dense_view(tensor, rank(), 0, false));
    const auto overlaps = [&](const Part& other) {
      return std::less{}(part.data, end_of(other)) && std::less{}(other.data, end_of(part));
    };
    const bool is_safe =
        std::ranges::none_of(written_, overlaps) || (is_in_place && is_in_place(part));
    return is_safe ? part : part_of(host_.dense_copy(tensor));
  }

  /// A part for each rank: of a list, or of one tensor that is cut into `counts` or equal parts.
  template <class Take>
  std::vector<Part> parts(py::handle given, const Counts& counts, const Take& take) const {
    if (torch::is_tensor(given)) return cut(take(given), counts);
    std::vector<Part> all;
    for (const py::handle tensor : given) all.push_back(take(tensor));
    return all;
  }
  std::vector<Part> outputs(py::handle given, const Counts& counts = {}) {
    return parts(given, counts, [&](py::handle tensor) { return output(tensor); });
  }

  /// Whether `part` is all of `whole`, or this rank's equal share of it.
  bool is_own_share(Part part, Part whole) const {
    if (whole.count == part.count) return part.data == whole.data;
    return whole.count == part.count * mesh_.size() &&
           part.data == end_of({whole.data, rank() * part.count});
  }

  /// Calls a method of FlatCall, and then delivers the outputs that went through a copy.
  void run(auto method, const auto&... arguments) {
    (FlatCall(mesh_, dtype_, host_).*method)(arguments...);
    host_.write_back();
  }

 private:
  Operands(std::string_view op, ProcessGroup& group, const dlpack::View& first)
      : op_(op),
        scope_(op),
        mesh_(*group.row_on(torch::gpu_of(first))),
        dtype_(first.dtype.bits == 0 ? DType::UInt8 : torch::core_dtype(first)),
        host_(op, group.row_on(torch::gpu_of(first))) {}

  /// Zeros for an empty list, which FlatCall will refuse.
  static dlpack::View first_view(std::string_view op, py::handle operand) {
    if (torch::is_tensor(operand)) return torch::view_of(op, operand);
    return py::len(operand) == 0 ? dlpack::View{} : torch::view_of(op, operand[py::int_(0)]);
  }

  static Part part_of(const dlpack::View& view) { return {data_of(view), volume(shape_of(view))}; }
  std::byte* end_of(Part part) const { return part.data + part.count * element_size(dtype_); }

  std::vector<Part> cut(Part whole, const Counts& counts) const {
    std::vector<Part> all(counts ? counts->size() : mesh_.size());
    Part rest = whole;
    for (std::size_t i = 0; i < all.size() && rest.count >= 0; ++i) {
      all[i] = {rest.data, counts ? counts->at(i) : whole.count / mesh_.size()};
      rest = all[i].count < 0 || all[i].count > rest.count
                 ? Part{nullptr, -1}
                 : Part{end_of(all[i]), rest.count - all[i].count};
    }
    if (rest.count == 0) return all;
    fail(op_, ": a tensor of ", whole.count, " elements cannot be cut into ",
         counts ? to_string(*counts) : concat(mesh_.size(), " equal parts"));
  }

  std::string_view op_;
  OpScope scope_;
  MeshDevice& mesh_;
  DType dtype_;
  TorchHost host_;
  std::vector<Part> written_;
};

void all_reduce(ProcessGroup& group, py::handle tensor, int op) {
  Operands call("all_reduce", group, tensor);
  call.run(&FlatCall::all_reduce, call.output(tensor), static_cast<ReduceType>(op));
}

void reduce(ProcessGroup& group, py::handle tensor, int op, int root) {
  Operands call("reduce", group, tensor);
  const Part data = root == call.rank() ? call.output(tensor) : call.input(tensor);
  call.run(&FlatCall::reduce, data, static_cast<ReduceType>(op), root);
}

void broadcast(ProcessGroup& group, py::handle tensor, int root) {
  Operands call("broadcast", group, tensor);
  // The root's own output is its input, unchanged.
  const Part data = root == call.rank() ? call.input(tensor) : call.output(tensor);
  call.run(&FlatCall::broadcast, data, root);
}

void all_gather(ProcessGroup& group, py::handle outputs, py::handle input) {
  Operands call("all_gather", group, input);
  const std::vector<Part> to = call.outputs(outputs);
  const Part from = call.input(input, [&](Part part) {
    return call.rank() < std::ssize(to) && part.data == to[call.rank()].data;
  });
  call.run(&FlatCall::all_gather, from, to);
}

void reduce_scatter(ProcessGroup& group, py::handle output, py::handle inputs, int op) {
  Operands call("reduce_scatter", group, output);
  const Part to = call.output(output);
  const bool is_whole = torch::is_tensor(inputs);
  const auto from = call.parts(inputs, {}, [&](py::handle tensor) {
    return call.input(tensor, [&](Part part) { return is_whole && call.is_own_share(to, part); });
  });
  call.run(&FlatCall::reduce_scatter, from, to, static_cast<ReduceType>(op));
}

void all_to_all(ProcessGroup& group, py::handle outputs, py::handle inputs,
                const Counts& output_counts, const Counts& input_counts) {
  Operands call("all_to_all", group, outputs);
  const std::vector<Part> to = call.outputs(outputs, output_counts);
  const auto from =
      call.parts(inputs, input_counts, [&](py::handle tensor) { return call.input(tensor); });
  call.run(&FlatCall::all_to_all, from, to);
}

}  // namespace

void bind_flat_collectives(py::class_<ProcessGroup>& group) {
  group.def("all_reduce", &all_reduce)
      .def("reduce", &reduce)
      .def("broadcast", &broadcast)
      .def("all_gather", &all_gather)
      .def("reduce_scatter", &reduce_scatter)
      .def("all_to_all", &all_to_all);
}

}  // namespace ttnn_ccl::bindings
