// Helpers for the files that call the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

namespace ttnn_ccl::cuda {

/// Throws an Error that says what failed while `doing`.
void check(cudaError_t status, const char* doing);

/// Throws unless `gpu` exists and can run the library's kernels.
void require_usable(int gpu);

/// Makes `gpu` the calling thread's device while it lives.
class DeviceGuard {
 public:
  explicit DeviceGuard(int gpu);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = 0;
  bool changed_ = false;
};

}  // namespace ttnn_ccl::cuda
