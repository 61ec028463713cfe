#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "ops/tensor.hpp"

namespace ttnn_ccl {

/// What an op asks of the program around it. Override it to give ops a framework's allocator and
/// streams, as the Python bindings do for torch.
class Host {
 public:
  virtual ~Host() = default;

  virtual Tensor allocate(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes) {
    return Tensor::empty(std::move(mesh), dtype, std::move(shapes));
  }

  /// The stream on which to queue work for `gpu`.
  virtual Stream stream(int /*gpu*/) { return nullptr; }

  /// Runs a part of a call that may take long.
  virtual void run_blocking(const std::function<void()>& work) { work(); }
};

}  // namespace ttnn_ccl
