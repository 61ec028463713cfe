#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings/torch.hpp"
#include "ops/host.hpp"

namespace ttnn_ccl::bindings {

/// Lends torch's memory and streams to one call.
///
/// Python hands shards over in one of two forms: a stack, which is one tensor with a leading device
/// axis, or a tuple with a tensor for each device. On a mesh across processes each
/// gives and gets only its own shard, and the ranks tell each other their shapes.
class TorchHost final : public Host {
 public:
  /// The form of results whose shards are equal and in one memory. Others are always separate.
  enum class Results : std::uint8_t {
    Stack,
    Views,     ///< A tuple, whose tensors may share a storage. That saves allocations on a GPU.
    Separate,  ///< A tuple of tensors with a storage each, as torch's custom ops must return.
  };

  TorchHost(std::string_view op, std::shared_ptr<MeshDevice> mesh, Results results)
      : op_(op), mesh_(std::move(mesh)), form_(results) {}

  /// A shard that is not dense is read through a copy. `name` is the argument's, for errors.
  Tensor input(py::handle shards, const char* name = "the input");

  /// Must follow input(), whose dtype it must have. A shard that is not dense is written by
  /// finish(), and the caller must have checked that it overlaps no other.
  Tensor output(py::handle shards);

  /// The shards of `result`, which the call has allocated or was given through output().
  py::object finish(const Tensor& result);

  /// The shards of the one tensor that the call has allocated.
  py::object only_result() const { return results_.front().second; }

  Tensor allocate(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes) override;
  Stream stream(int gpu) override { return torch::current_stream(gpu); }
  void run_blocking(const std::function<void()>& work) override;

  /// Opaque types get their name from here. input() sets it, or the caller does.
  void set_element_type(torch::ElementType type) { type_ = std::move(type); }

 private:
  Tensor borrow(py::handle shards, bool is_output);
  Tensor borrow_own(py::handle shards, int own, bool is_output);
  Tensor allocate_own(const torch::ElementType& type, ShardShapes shapes, int own);
  dlpack::View dense_view(py::handle tensor, int device, int first_dim, bool is_output);
  Tensor allocate_on_cpu(const torch::ElementType& type, ShardShapes shapes);
  Tensor allocate_on_gpu(const torch::ElementType& type, ShardShapes shapes);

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
