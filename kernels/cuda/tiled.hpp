// The tiled kernels' interface. A whole call travels as the kernel's argument, so a launch uploads
// nothing, and a CUDA graph that captures it needs nothing kept alive.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "core/chunk.hpp"
#include "kernels/common/operators.hpp"

namespace ttnn_ccl::kernels::cuda {

/// What a thread loads or stores at once.
inline constexpr int kPackBytes = 16;

// The argument's size adds to the cost of a launch, so it comes in two.
inline constexpr int kSmallMesh = 32;
inline constexpr int kLargeMesh = 256;

struct TiledTask {
  Chunk bytes;  ///< Measured in bytes, not elements.
  Flow flow;
  std::int16_t first_device;  ///< The index of the group's rank 0 in `inputs` and `outputs`.
  std::int16_t access_bytes;  ///< A power of two up to kPackBytes, to which all rows are aligned.
};

template <int kCapacity>
struct TiledCall {
  int task_count = 0;
  int group_size = 1;
  Reduction reduction;
  std::byte* inputs[kCapacity];
  std::byte* outputs[kCapacity];
  TiledTask tasks[kCapacity];
};

template <int kCapacity>
cudaError_t launch(const TiledCall<kCapacity>& call, cudaStream_t stream);

}  // namespace ttnn_ccl::kernels::cuda
