#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "bindings/bindings.hpp"
#include "ops/mesh_device.hpp"

namespace ttnn_ccl::bindings {

/// The processes of a torch.distributed group, and the transport between them.
class ProcessGroup {
 public:
  explicit ProcessGroup(std::shared_ptr<Transport> transport) : transport_(std::move(transport)) {}

  Transport& transport() const { return *transport_; }

  /// A new mesh of these processes. `gpu` is where this process keeps its shards.
  std::shared_ptr<MeshDevice> open_mesh(Shape dims, std::optional<int> gpu) const {
    MeshOptions options{.processes = transport_};
    if (gpu) options.gpus = {*gpu};
    return MeshDevice::open(MeshShape(std::move(dims)), std::move(options));
  }

  /// The group as a row of devices, for its calls on tensors on `gpu`. The GIL guards the rows.
  const std::shared_ptr<MeshDevice>& row_on(std::optional<int> gpu) {
    std::shared_ptr<MeshDevice>& row = rows_[gpu];
    if (!row) row = open_mesh({transport_->membership().value().size}, gpu);
    return row;
  }

 private:
  std::shared_ptr<Transport> transport_;
  std::map<std::optional<int>, std::shared_ptr<MeshDevice>> rows_;
};

/// Adds torch.distributed's collectives.
void bind_flat_collectives(py::class_<ProcessGroup>& group);

}  // namespace ttnn_ccl::bindings
