#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/cuda/concurrent.hpp"
#include "runtime/cuda/api.hpp"
#include "runtime/launch.hpp"

namespace ttnn_ccl::cuda {

/// Starts the kernels of a concurrent call, which must all run at the same time.
///
/// Consecutive devices on one GPU share a launch. But a mesh that lists one and the same GPU for
/// each device has a launch for each, to stand in for several GPUs. A GPU's first launch is on the
/// caller's stream, and any other on a stream that forks from it and joins it again.
class Launcher {
 public:
  Launcher(const std::vector<int>& gpus, int devices);

  using Start = std::function<void(int gpu, int first_device, kernels::cuda::Grid grid)>;

  /// `streams` has one for each entry of `gpus`. Calls run in the order in which they come here,
  /// whatever their streams, since they share a workspace.
  void launch(std::span<const Stream> streams, const Start& start);

 private:
  /// Consecutive devices on one GPU.
  struct Part {
    int first_device;
    int devices;
    OwnedStream side_stream{};
    OwnedEvent joined{};
  };
  struct PerGpu {
    int gpu;
    bool hopper = false;           ///< Found beforehand, as asking may load kernels and wait.
    std::vector<Part> apart{};     ///< A launch for each device.
    std::vector<Part> together{};  ///< As few launches as can be.
    OwnedEvent forked{};
    OwnedEvent finished{};
    cudaStream_t last_stream = nullptr;
  };

  std::vector<PerGpu> per_gpu_;
};

}  // namespace ttnn_ccl::cuda
