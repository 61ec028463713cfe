#include "ops/mesh_device.hpp"

#include <utility>

#include "algorithms/algorithms.hpp"
#include "core/error.hpp"
#include "runtime/cpu/executors.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/fork.hpp"
#include "runtime/shm/communicator.hpp"
#include "runtime/update.hpp"

namespace ttnn_ccl {

std::shared_ptr<MeshDevice> MeshDevice::open(MeshShape shape, MeshOptions options) {
  return std::shared_ptr<MeshDevice>(new MeshDevice(std::move(shape), std::move(options)));
}

MeshDevice::MeshDevice(MeshShape shape, MeshOptions options)
    : shape_(std::move(shape)),
      gpus_(std::move(options.gpus)),
      execution_(
          options.execution.value_or(gpus_.size() > 1 ? Execution::Concurrent : Execution::Tiled)),
      programs_(build_program),
      processes_(std::move(options.processes)),
      fork_depth_(fork_depth()) {
  if (options.timeout.count() <= 0) {
    fail("open_mesh_device: timeout ", options.timeout.count(), " ms must be positive");
  }
  if (processes_) {
    if (processes_->size() != size()) {
      fail("open_mesh_device: a ", shape_, " mesh needs ", size(), " processes; there are ",
           processes_->size());
    }
    own_device_ = processes_->rank();
    execution_ = Execution::Concurrent;
    executor_ = processes_;
    return;
  }
  const bool tiled = execution_ == Execution::Tiled;
  if (gpus_.empty()) {
    executor_ = tiled ? cpu::make_tiled_executor() : cpu::make_concurrent_executor(options.timeout);
    return;
  }
  if (gpus_.size() != 1 && std::ssize(gpus_) != size()) {
    fail("open_mesh_device: ", gpus_.size(), " GPUs for a ", shape_, " mesh; give 1 or ", size());
  }
  if (tiled && gpus_.size() > 1) {
    fail("open_mesh_device: tiled execution needs all devices on one GPU; use concurrent");
  }
  executor_ = tiled ? cuda::make_tiled_executor(gpus_.front())
                    : cuda::make_concurrent_executor(gpus_, size(), options.timeout);
}

void MeshDevice::close() {
  programs_.clear();
  std::shared_ptr<Executor> last;  // Destroyed after the lock is gone, as that may take a while.
  const std::scoped_lock lock(mutex_);
  last.swap(executor_);
}

bool MeshDevice::is_open() const {
  const std::scoped_lock lock(mutex_);
  return executor_ != nullptr;
}

std::optional<int> MeshDevice::gpu_of(int device) const {
  if (gpus_.empty()) return std::nullopt;
  return gpus_[gpus_.size() == 1 ? 0 : device];
}

std::shared_ptr<Executor> MeshDevice::executor(std::string_view op) const {
  if (!gpus_.empty() && fork_depth() != fork_depth_) {
    fail(op, ": the mesh is on a GPU, which a forked child cannot use; use the spawn start method");
  }
  const std::scoped_lock lock(mutex_);
  if (!executor_) fail(op, ": the ", shape_, " mesh is closed; open a new one");
  return executor_;
}

void MeshDevice::synchronize() const {
  executor("synchronize_device")->synchronize();
  const std::scoped_lock lock(mutex_);
  if (bad_index_) throw_if_reported(*bad_index_);
}

BadIndex* MeshDevice::bad_index() {
  const std::scoped_lock lock(mutex_);
  if (!bad_index_) {
    bad_index_ =
        std::static_pointer_cast<BadIndex>(cuda::allocate_mapped(gpus_.front(), sizeof(BadIndex)));
  }
  return bad_index_.get();
}

}  // namespace ttnn_ccl
