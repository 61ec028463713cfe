// The collectives between processes, on plain torch tensors.
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/torch.hpp"
#include "ops/flat.hpp"

namespace ttnn_ccl::bindings {
namespace {

using Counts = std::optional<std::vector<std::int64_t>>;

/// The tensors of one call as parts. Those that cannot be used as they lie go through a dense copy.
class Buffers {
 public:
  Buffers(std::string_view op, const FlatCollectives& group)
      : op_(op),
        scope_(op),
        ranks_(group.communicator()->size()),
        rank_(group.communicator()->rank()) {}

  Part output(py::handle tensor) {
    const dlpack::View view = view_of(tensor);
    if (overlaps_itself(view))
      fail(op_, ": an output overlaps itself; give each element memory of its own");
    if (is_plain(tensor, view)) return written_.emplace_back(part_of(view));
    return part_of(view_of(write_backs_.emplace_back(tensor, torch::dense_copy(tensor)).second));
  }

  /// Must follow the outputs: it is copied if it overlaps them, unless `is_in_place(part)`.
  Part input(py::handle tensor, const std::function<bool(Part)>& is_in_place) {
    const dlpack::View view = view_of(tensor);
    const Part part = part_of(view);
    const auto overlaps = [&](const Part& other) {
      return std::less{}(part.data, end_of(other)) && std::less{}(other.data, end_of(part));
    };
    if (is_plain(tensor, view) && (std::ranges::none_of(written_, overlaps) || is_in_place(part)))
      return part;
    return part_of(view_of(copies_.emplace_back(torch::dense_copy(tensor))));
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
    return part.data == whole.data + (whole.count == part.count
                                          ? 0
                                          : rank_ * part.count * element_size(kind_.dtype)) &&
           (whole.count == part.count || whole.count == part.count * ranks_);
  }

  /// Runs `call` with what the tensors have in common, and without the GIL.
  template <class Call>
  void run(const Call& call) {
    {
      const WithoutGil released;
      call(kind_);
    }
    for (const auto& [target, copy] : write_backs_) target.attr("detach")().attr("copy_")(copy);
  }

 private:
  dlpack::View view_of(py::handle tensor) {
    const dlpack::View view = torch::view_of(op_, tensor);
    const bool on_gpu = view.device_type == dlpack::DeviceType::Cuda;
    const std::optional<int> gpu = on_gpu ? std::optional(view.device_index) : std::nullopt;
    if (!first_) {
      first_ = tensor;
      type_ = view.dtype;
      kind_ = {torch::core_dtype(view), gpu, gpu ? torch::current_stream(*gpu) : nullptr};
    }
    if (view.dtype == type_ && gpu == kind_.gpu) return view;
    const auto text = [](py::handle each) {
      return concat(std::string(py::str(each.attr("dtype"))), " on ",
                    std::string(py::str(each.attr("device"))));
    };
    fail(op_, ": one tensor is ", text(first_), " and one ", text(tensor),
         "; all must have one dtype and device");
  }

  bool is_plain(py::handle tensor, const dlpack::View& view) const {
    const auto address = reinterpret_cast<std::uintptr_t>(data_of(view));
    return torch::is_dense(tensor, view, 0) && !torch::is_negated(tensor) &&
           address % element_size(kind_.dtype) == 0;
  }
  static Part part_of(const dlpack::View& view) {
    return {data_of(view), volume({view.shape, static_cast<std::size_t>(view.rank)})};
  }
  std::byte* end_of(Part part) const { return part.data + part.count * element_size(kind_.dtype); }

  std::vector<Part> cut(Part whole, const Counts& counts) const {
    std::vector<Part> all(counts ? counts->size() : ranks_);
    Part rest = whole;
    for (std::size_t i = 0; i < all.size() && rest.count >= 0; ++i) {
      all[i] = {rest.data, counts ? counts->at(i) : whole.count / ranks_};
      rest = all[i].count < 0 || all[i].count > rest.count
                 ? Part{nullptr, -1}
                 : Part{end_of(all[i]), rest.count - all[i].count};
    }
    if (rest.count == 0) return all;
    fail(op_, ": a tensor of ", whole.count, " elements cannot be cut into ",
         counts ? to_string(*counts) : concat(ranks_, " equal parts"));
  }

  std::string_view op_;
  OpScope scope_;
  int ranks_;
  int rank_;
  py::handle first_;
  dlpack::DataType type_{};
  PartKind kind_;
  std::vector<Part> written_;
  std::vector<py::object> copies_;
  std::vector<std::pair<py::handle, py::object>> write_backs_;  // The target, and its dense copy.
};

bool never(Part /*input*/) { return false; }

void all_reduce_tensor(FlatCollectives& group, py::handle tensor, int op) {
  Buffers buffers("all_reduce", group);
  const Part data = buffers.output(tensor);
  buffers.run(
      [&](const PartKind& kind) { group.all_reduce(kind, data, static_cast<ReduceType>(op)); });
}

void reduce_tensor(FlatCollectives& group, py::handle tensor, int op, int root) {
  Buffers buffers("reduce", group);
  const Part data =
      root == group.communicator()->rank() ? buffers.output(tensor) : buffers.input(tensor, never);
  buffers.run(
      [&](const PartKind& kind) { group.reduce(kind, data, static_cast<ReduceType>(op), root); });
}

void broadcast_tensor(FlatCollectives& group, py::handle tensor, int root) {
  Buffers buffers("broadcast", group);
  // The root's own output is its input, unchanged.
  const Part data =
      root == group.communicator()->rank() ? buffers.input(tensor, never) : buffers.output(tensor);
  buffers.run([&](const PartKind& kind) { group.broadcast(kind, data, root); });
}

void all_gather_tensors(FlatCollectives& group, py::handle outputs, py::handle input) {
  Buffers buffers("all_gather", group);
  const std::vector<Part> to = buffers.outputs(outputs);
  const std::size_t rank = group.communicator()->rank();
  const Part from = buffers.input(
      input, [&](Part part) { return rank < to.size() && part.data == to[rank].data; });
  buffers.run([&](const PartKind& kind) { group.all_gather(kind, from, to); });
}

void reduce_scatter_tensors(FlatCollectives& group, py::handle output, py::handle inputs, int op) {
  Buffers buffers("reduce_scatter", group);
  const Part to = buffers.output(output);
  const bool is_whole = torch::is_tensor(inputs);
  const auto from = buffers.parts(inputs, {}, [&](py::handle tensor) {
    return buffers.input(tensor,
                         [&](Part part) { return is_whole && buffers.is_own_share(to, part); });
  });
  buffers.run([&](const PartKind& kind) {
    group.reduce_scatter(kind, from, to, static_cast<ReduceType>(op));
  });
}

void all_to_all_tensors(FlatCollectives& group, py::handle outputs, py::handle inputs,
                        const Counts& output_counts, const Counts& input_counts) {
  Buffers buffers("all_to_all", group);
  const std::vector<Part> to = buffers.outputs(outputs, output_counts);
  const auto from = buffers.parts(inputs, input_counts,
                                  [&](py::handle tensor) { return buffers.input(tensor, never); });
  buffers.run([&](const PartKind& kind) { group.all_to_all(kind, from, to); });
}

void barrier(FlatCollectives& group) {
  const OpScope scope("barrier");
  const WithoutGil released;
  group.barrier();
}

/// Every rank's `message`, of any length, once all have come with the same `op`.
py::list exchange(FlatCollectives& group, const std::string& op, const std::string& message) {
  constexpr std::size_t kWord = sizeof(std::int64_t);
  constexpr std::size_t kRoundBytes = (shm::Group::kMaxWords - 1) * kWord;
  const Counted counted(op);
  std::vector<std::string> all(group.communicator()->size());
  {
    const WithoutGil released;
    // A round's words are the bytes that were left before it, and then as many of them as fit.
    std::string_view rest = message;
    for (bool has_more = true; std::exchange(has_more, false);) {
      const std::size_t bytes = std::min(rest.size(), kRoundBytes);
      std::vector<std::int64_t> words(1 + (bytes + kWord - 1) / kWord, std::ssize(rest));
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(words.data() + 1), bytes));
      const auto round = group.communicator()->exchange(shm::Signature(op), words);
      for (std::size_t rank = 0; rank < all.size(); ++rank) {
        const auto left = static_cast<std::size_t>(round[rank].front());
        all[rank].append(reinterpret_cast<const char*>(round[rank].data() + 1),
                         std::min(left, kRoundBytes));
        has_more = has_more || left > kRoundBytes;
      }
    }
  }
  py::list messages;
  for (const std::string& each : all) messages.append(py::bytes(each));
  return messages;
}

std::shared_ptr<FlatCollectives> join(int descriptor, int rank, int size, std::int64_t timeout_ms,
                                      int cores, bool spins_on_one_gpu) {
  const auto check_signals = [] {
    if (has_outlived_interpreter()) return;
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  return std::make_shared<FlatCollectives>(std::make_shared<shm::Communicator>(
      descriptor, shm::GroupOptions{rank, size, std::chrono::milliseconds(timeout_ms), cores,
                                    check_signals, spins_on_one_gpu}));
}

}  // namespace

void bind_distributed(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  module.def("create_segment",
             [](int size) { return shm::Segment::create(shm::Group::segment_bytes(size)); });
  py::class_<FlatCollectives, std::shared_ptr<FlatCollectives>>(module, "Communicator")
      .def(py::init(&join))
      .def("all_reduce", &all_reduce_tensor)
      .def("reduce", &reduce_tensor)
      .def("broadcast", &broadcast_tensor)
      .def("all_gather", &all_gather_tensors)
      .def("reduce_scatter", &reduce_scatter_tensors)
      .def("all_to_all", &all_to_all_tensors)
      .def("barrier", &barrier)
      .def("exchange", &exchange)
      .def(
          "synchronize", [](FlatCollectives& group) { group.communicator()->synchronize(); },
          without_gil)
      .def("skip_call", [](FlatCollectives& group) { group.communicator()->skip_call(); })
      .def("poison", [](FlatCollectives& group,
                        const std::string& reason) { group.communicator()->poison(reason); })
      .def("close", [](FlatCollectives& group) { group.communicator()->close(); }, without_gil);
}

}  // namespace ttnn_ccl::bindings
