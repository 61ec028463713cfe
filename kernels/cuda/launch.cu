#include "kernels/cuda/launch.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

__global__ void probe() {}

}  // namespace

// The GPU's own generation does not tell: the driver may have compiled older PTX for it.
cudaError_t runs_hopper_code(bool& hopper) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  hopper = attributes.ptxVersion >= 90;
  return status;
}

}  // namespace ttnn_ccl::kernels::cuda
