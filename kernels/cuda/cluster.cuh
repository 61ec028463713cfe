// The blocks that share a row: a cluster on Hopper, and before it just one block.
#pragma once

#include <cstdint>

namespace ttnn_ccl::kernels::cuda {

#if __CUDA_ARCH__ >= 900

/// Lets every block write values into the shared memory of all. They count the bytes that arrive,
/// since a barrier over the cluster would also wait for global stores.
class Cluster {
 public:
  static __device__ unsigned blocks() { return __clusterSizeInBlocks(); }
  static __device__ unsigned index() { return __clusterIdx().x; }
  static __device__ unsigned rank() { return __clusterRelativeBlockRank(); }

  /// `bytes` is what each block will receive from all together.
  __device__ explicit Cluster(unsigned bytes) {
    __shared__ std::uint64_t arrivals;
    arrivals_ = __cvta_generic_to_shared(&arrivals);
    if (blocks() == 1) return;
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(arrivals_));
      asm volatile("fence.mbarrier_init.release.cluster;");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    // Bytes may come before this. The phase cannot end without it.
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrivals_),
                   "r"(bytes));
    }
  }

  __device__ void send(float value, float& slot, unsigned block) const {
    if (blocks() == 1) {
      slot = value;
      return;
    }
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                     in_block(__cvta_generic_to_shared(&slot), block)),
                 "f"(value), "r"(in_block(arrivals_, block))
                 : "memory");
  }

  /// The hardware starts a cluster's blocks together, and each sends before it waits, so only
  /// a broken GPU would run out of tries.
  __device__ void receive() const {
    if (blocks() == 1) return __syncthreads();
    for (unsigned done = 0, tries = 0; done == 0; ++tries) {
      if (tries == UINT32_MAX) __trap();
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(arrivals_)
          : "memory");
    }
  }

 private:
  static __device__ unsigned in_block(unsigned address, unsigned block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
  }

  unsigned arrivals_;
};

#else

class Cluster {
 public:
  static __device__ unsigned blocks() { return 1; }
  static __device__ unsigned index() { return blockIdx.x; }
  static __device__ unsigned rank() { return 0; }
  __device__ explicit Cluster(unsigned /*bytes*/) {}
  __device__ void send(float value, float& slot, unsigned /*block*/) const { slot = value; }
  __device__ void receive() const { __syncthreads(); }
};

#endif

}  // namespace ttnn_ccl::kernels::cuda
