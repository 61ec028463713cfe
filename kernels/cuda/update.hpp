// The interface of a reducer's updates.
#pragma once

#include "core/update.hpp"
#include "kernels/cuda/launch.hpp"

namespace ttnn_ccl::kernels::cuda {

template <int kCapacity>
struct UpdateCall {
  UpdateRule rule;
  int total_count = 0;
  int total_size = 0;  ///< The bytes of an element.
  int value_size = 0;
  bool aligned = false;  ///< Every total, and its part of every share, starts on a pack.
  BadIndex* bad_index = nullptr;
  Share shares[kCapacity];
  Total totals[kCapacity];
};

template <int kCapacity>
cudaError_t launch(const UpdateCall<kCapacity>& call, Queue queue);

}  // namespace ttnn_ccl::kernels::cuda
