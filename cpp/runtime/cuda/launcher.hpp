#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/cuda/concurrent.hpp"
#include "runtime/cuda/api.hpp"
#include "runtime/executor.hpp"

namespace ttnn_ccl::cuda {

/// Starts the kernels of a concurrent call, which must all run at the same time.
///
/// A mesh that names one GPU is one launch. A mesh that lists a GPU for each device has a launch
/// and a stream for each: the caller's for the first device on a GPU, and for any other a stream
/// that forks from it and joins it again.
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
  struct Site {
    int gpu;
    bool hopper = false;
    std::vector<Part> apart{};     ///< A launch for each device.
    std::vector<Part> together{};  ///< As few launches as can be.
    OwnedEvent forked{};
    OwnedEvent finished{};
    cudaStream_t last_stream = nullptr;
  };

  std::vector<Site> sites_;
};

}  // namespace ttnn_ccl::cuda
