#include <stdexcept>

#include "tests/cpp/kernels/atomics_jobs.hpp"

namespace ttnn_ccl::test {
namespace {

template <class Job>
__global__ void run_threads(Job job) {
  run_thread(job, static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x),
             static_cast<int>(gridDim.x * blockDim.x));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Small blocks, so that threads contend both within a warp and between multiprocessors.
template <class Job>
void launch(Job job, int threads) {
  const int block = threads % 32 == 0 ? 32 : 1;
  void* arguments[] = {&job};
  check(cudaDeviceSynchronize());
  check(cudaLaunchKernel(run_threads<Job>, threads / block, block, arguments));
  check(cudaDeviceSynchronize());
}

}  // namespace

void run_on_gpu(const CombineJob& job, int threads) { launch(job, threads); }
void run_on_gpu(const MessageJob& job, int threads) { launch(job, threads); }

}  // namespace ttnn_ccl::test
