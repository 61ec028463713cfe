#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "core/mesh_shape.hpp"
#include "core/update.hpp"
#include "program/cache.hpp"
#include "runtime/fork.hpp"
#include "runtime/transport.hpp"

namespace ttnn_ccl {

class Host;

struct MeshOptions {
  /// Where the devices live: none for the CPU, one CUDA ordinal that all share, or one for each.
  std::vector<int> gpus{};
  /// By default, tiled, unless each device has its own entry in `gpus`.
  std::optional<Execution> execution{};
  /// How long a device waits for a peer before the call fails.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  /// Makes each device one of this transport's processes. `gpus` is then this process's, if any.
  std::shared_ptr<Transport> processes{};
};

/// A grid of 1 to 256 devices, each with its own memory. Several threads may share one.
class MeshDevice {
 public:
  static std::shared_ptr<MeshDevice> open(MeshShape shape, MeshOptions options = {});

  /// Calls that have begun finish. Later ones, and later uses of the mesh's tensors, throw.
  void close();
  bool is_open() const { return is_open_; }

  const MeshShape& shape() const { return shape_; }
  int size() const { return shape_.size(); }
  Execution execution() const { return execution_; }
  const std::vector<int>& gpus() const { return gpus_; }

  /// The CUDA ordinal of `device`, if it lives on a GPU.
  std::optional<int> gpu_of(int device) const;

  /// On a mesh across processes, the device that this one is. Others' shards have no address here.
  std::optional<int> own_device() const { return own_device_; }
  /// The devices in this process.
  Range own_devices() const {
    return own_device_ ? Range{*own_device_, *own_device_ + 1} : Range{0, size()};
  }
  bool holds(int device) const { return own_devices().contains(device); }

  ProgramCache& program_cache() { return programs_; }

  /// These two throw, in the name of `op`, if the mesh is closed or belongs to a parent process.
  std::shared_ptr<Transport> transport(std::string_view op) const;
  void check_open(std::string_view op) const;

  /// Gives `launch` the program for `key`, and hands it to the transport. Every collective ends
  /// here.
  void run(ProgramKey key, Launch& launch, Host& host);

  /// On a mesh across processes, gives each of them the words of all. All must call it together.
  std::vector<Words> exchange(std::string_view op, DType dtype, std::span<const std::int64_t> own,
                              Host& host) const;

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
  std::optional<int> own_device_;
  ForkMark opener_;
  std::atomic<bool> is_open_ = true;
  mutable std::mutex mutex_;
  std::shared_ptr<Transport> transport_;
  std::shared_ptr<BadIndex> bad_index_;
};

}  // namespace ttnn_ccl
