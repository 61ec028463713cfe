#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "core/mesh_shape.hpp"
#include "core/update.hpp"
#include "program/cache.hpp"
#include "runtime/executor.hpp"

namespace ttnn_ccl {

namespace shm {
class Communicator;
}

struct MeshOptions {
  /// Where the devices live: none for the CPU, one CUDA ordinal that all share, or one for each.
  std::vector<int> gpus{};
  /// By default, tiled, unless each device has its own entry in `gpus`.
  std::optional<Execution> execution{};
  /// How long a device waits for a peer before the call fails.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  /// Makes each device one of these processes. `gpus` is then this process's own, if any.
  std::shared_ptr<shm::Communicator> processes{};
};

/// A grid of 1 to 256 devices, each with its own memory. Several threads may share one.
class MeshDevice {
 public:
  static std::shared_ptr<MeshDevice> open(MeshShape shape, MeshOptions options = {});

  /// Calls that have begun finish. Later ones, and later uses of the mesh's tensors, throw.
  void close();
  bool is_open() const;

  const MeshShape& shape() const { return shape_; }
  int size() const { return shape_.size(); }
  Execution execution() const { return execution_; }
  const std::vector<int>& gpus() const { return gpus_; }

  /// The CUDA ordinal of `device`, if it lives on a GPU.
  std::optional<int> gpu_of(int device) const;

  /// On a mesh across processes, the device that this one is. Others' shards have no address here.
  std::optional<int> own_device() const { return own_device_; }
  /// Whether `device` is in this process.
  bool holds(int device) const { return own_device_.value_or(device) == device; }
  const std::shared_ptr<shm::Communicator>& processes() const { return processes_; }

  ProgramCache& program_cache() { return programs_; }

  /// Throws, in the name of `op`, if the mesh is closed.
  std::shared_ptr<Executor> executor(std::string_view op) const;

  /// Waits for the devices, and throws what their kernels could not.
  void synchronize() const;

  /// Where the updates of reducers on a GPU report to synchronize().
  BadIndex* bad_index();

 private:
  MeshDevice(MeshShape shape, MeshOptions options);

  MeshShape shape_;
  std::vector<int> gpus_;
  Execution execution_;
  ProgramCache programs_;
  std::shared_ptr<shm::Communicator> processes_;
  std::optional<int> own_device_;
  int fork_depth_;
  mutable std::mutex mutex_;
  std::shared_ptr<Executor> executor_;
  std::shared_ptr<BadIndex> bad_index_;
};

}  // namespace ttnn_ccl
