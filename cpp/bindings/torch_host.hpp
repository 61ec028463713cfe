#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings/torch.hpp"
#include "ops/host.hpp"

namespace ttnn_ccl::bindings {

/// Lends torch's memory and streams to one call, and owns every buffer that the call makes.
///
/// Python hands shards over in one of two forms: a stack, which is one tensor with a leading device
/// axis, or a tuple with a tensor for each device. On a mesh across processes each process gives
/// and gets only its own shard, and the processes tell each other their shapes.
class TorchHost final : public Host {
 public:
  /// The form of results whose shards are equal and in one memory. Others are always separate.
  enum class Results : std::uint8_t {
    Stack,
    Views,     ///< A tuple, whose tensors may share a storage. That saves allocations on a GPU.
    Separate,  ///< A tuple of tensors with a storage each, as torch's custom ops must return.
  };

  TorchHost(std::string_view op, std::shared_ptr<MeshDevice> mesh, Results results = Results::Stack)
      : op_(op), mesh_(std::move(mesh)), form_(results) {}

  /// `name` is the argument's, for errors.
  Tensor input(py::handle shards, const char* name = "the input");

  /// Must follow input(), whose dtype it must have. The caller must have checked that a shard which
  /// is not dense overlaps no other.
  Tensor output(py::handle shards);

  /// Takes the shards of later inputs in other processes to be like this one's, without asking.
  void assume_equal_shards() { has_input_ = has_equal_shards_ = true; }

  /// The shards of `result`, which the call has allocated, adopted, or was given through output().
  py::object finish(const Tensor& result);
  void adopt(const Tensor& tensor, py::object shards) {
    results_.emplace_back(tensor, std::move(shards));
  }

  Tensor allocate(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes) override;
  Stream stream(int gpu) override { return torch::current_stream(gpu); }
  void run_blocking(const std::function<void()>& work) override;

  /// Opaque types get their name from here. The first shard of an input sets it, or the caller
  /// does.
  void set_element_type(torch::ElementType type) { type_ = std::move(type); }

 private:
  /// `tensor`, which must be on `device`, as memory that is dense from `first_dim` on. That may be
  /// a copy, which finish() delivers if `is_output`.
  dlpack::View dense_view(py::handle tensor, int device, int first_dim, bool is_output);
  Tensor borrow(py::handle shards, bool is_output);
  Tensor allocate_on_cpu(const torch::ElementType& type, ShardShapes shapes);
  Tensor allocate_tensors(const torch::ElementType& type, ShardShapes shapes);

  std::string_view op_;
  std::shared_ptr<MeshDevice> mesh_;
  Results form_;
  const char* argument_ = "";  // The one being borrowed.
  bool has_input_ = false;
  bool has_equal_shards_ = false;  // The first input.
  std::optional<torch::ElementType> type_;
  std::vector<py::object> copies_;
  std::vector<std::pair<py::handle, py::handle>> write_backs_;  // The target, and its dense copy.
  std::vector<std::pair<Tensor, py::object>> results_;
};

}  // namespace ttnn_ccl::bindings
