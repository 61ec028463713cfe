// Joining processes by shared memory or by one of torch's backends, and the calls without tensors.
#include "bindings/process_group.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <numeric>

#include "bindings/torch.hpp"
#include "transports/transports.hpp"

namespace ttnn_ccl::bindings {
namespace {

py::object tensor_for(std::optional<int> gpu, const Messages& messages) {
  const Shape shape{std::reduce(messages.bytes.begin(), messages.bytes.end())};
  const torch::ElementType bytes = torch::element_type(DType::UInt8);
  return messages.buffer != nullptr ? torch::wrap(messages.buffer, nullptr, bytes, {shape})
                                    : torch::empty(gpu, bytes, {shape});
}

void visit(const Messages& messages, py::handle tensor) {
  if (messages.buffer != nullptr) return;
  std::byte* const buffer = data_of(torch::view_of("all_to_all", tensor));
  const WithoutGil released;
  messages.visit(buffer);
}

/// `all_to_all` takes the bytes to send, the room for those received, and the sizes of the messages
/// in each. pybind11 takes the GIL to destroy it.
ProcessGroup over_network(
    int rank, int size,
    const std::function<void(py::handle, py::handle, const Words&, const Words&)>& all_to_all) {
  const auto network = [all_to_all](std::optional<int> gpu, const Messages& sent,
                                    const Messages& received) {
    const py::gil_scoped_acquire held;
    const py::object source = tensor_for(gpu, sent);
    const py::object target = tensor_for(gpu, received);
    visit(sent, source);
    all_to_all(source, target, sent.bytes, received.bytes);
    visit(received, target);
  };
  return ProcessGroup(make_network_transport({rank, size}, network));
}

ProcessGroup over_shared_memory(int descriptor, int rank, int size, std::int64_t timeout_ms,
                                int cores, std::function<std::string(int)> gpu_id) {
  const auto check_signals = [] {
    if (has_outlived_interpreter()) return;
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  return ProcessGroup(
      make_shared_memory_transport(descriptor, {rank, size, std::chrono::milliseconds(timeout_ms),
                                                cores, check_signals, std::move(gpu_id)}));
}

void barrier(ProcessGroup& group) {
  const OpScope scope("barrier");
  const WithoutGil released;
  group.transport().synchronize();
  group.transport().exchange(Signature("barrier"), {});
}

/// Every rank's `message`, of any length, once all have come with the same `op`.
py::list exchange(ProcessGroup& group, const std::string& op, const std::string& message) {
  constexpr std::size_t kWord = sizeof(std::int64_t);
  constexpr std::size_t kRoundBytes = (Header::kMaxWords - 1) * kWord;
  const Counted counted(op);
  std::vector<std::string> all(group.transport().membership().value().size);
  {
    const WithoutGil released;
    // A round's words are the bytes that were left before it, and then as many of them as fit.
    std::string_view rest = message;
    for (bool has_more = true; std::exchange(has_more, false);) {
      const std::size_t bytes = std::min(rest.size(), kRoundBytes);
      Words words(1 + (bytes + kWord - 1) / kWord, std::ssize(rest));
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(words.data() + 1), bytes));
      const auto round = group.transport().exchange(Signature(op), words);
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

}  // namespace

void bind_distributed(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  module.def("create_segment",
             [](int size) { return shm::Segment::create(shm::Group::segment_bytes(size)); });
  py::class_<ProcessGroup> group(module, "ProcessGroup");
  group.def_static("over_shared_memory", &over_shared_memory)
      .def_static("over_network", &over_network)
      .def("open_mesh", &ProcessGroup::open_mesh)
      .def("row_on", &ProcessGroup::row_on)
      .def("barrier", &barrier)
      .def("exchange", &exchange)
      .def(
          "synchronize", [](ProcessGroup& self) { self.transport().synchronize(); }, without_gil)
      .def("skip_call", [](ProcessGroup& self) { self.transport().skip_call(); })
      .def("poison",
           [](ProcessGroup& self, const std::string& why) { self.transport().poison(why); })
      .def("close", [](ProcessGroup& self) { self.transport().close(); }, without_gil);
  bind_flat_collectives(group);
}

}  // namespace ttnn_ccl::bindings
