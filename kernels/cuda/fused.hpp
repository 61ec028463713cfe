// The interface of the fused all-reduce under tiled execution.
#pragma once

#include <cstddef>

#include "core/dtype.hpp"
#include "core/epilogue.hpp"
#include "kernels/cuda/launch.hpp"

namespace ttnn_ccl::kernels::cuda {

/// The most threads that work on a row.
inline constexpr int kRowThreads = 512;

template <int kCapacity>
struct FusedCall {
  DType dtype = DType::Float32;
  Fusion fusion;
  bool aligned = false;  ///< Every row of every tensor starts on a pack and has whole octets.
  int group_count = 1;
  int group_size = 1;
  int devices_per_block = 1;  ///< These share one computation of a row's sum.
  std::byte* inputs[kCapacity];
  Epilogue devices[kCapacity];
};

template <int kCapacity>
cudaError_t launch(const FusedCall<kCapacity>& call, cudaStream_t stream);

}  // namespace ttnn_ccl::kernels::cuda
