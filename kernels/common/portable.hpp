// The few spellings that let one source serve nvcc's scalars and the CPU's vectors.
#pragma once

#include <cstdint>
#include <cstring>

// `static`, because the CPU kernels are compiled once for each instruction set, and the linker must
// never pick the AVX copy of a function for a caller that was built without AVX.
#ifdef __CUDACC__
#define TTNN_INLINE static __host__ __device__ __forceinline__
#define TTNN_MEMBER __host__ __device__ __forceinline__
#define TTNN_LAMBDA
// For a template that host code gives host functions, and device code device ones.
#define TTNN_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define TTNN_INLINE static inline __attribute__((always_inline))
#define TTNN_MEMBER __attribute__((always_inline))
#define TTNN_LAMBDA __attribute__((always_inline))
#define TTNN_EITHER_SIDE
#endif

#ifdef __CUDA_ARCH__
#define TTNN_UNROLL _Pragma("unroll")
#define TTNN_UNROLL_ON_GPU _Pragma("unroll")
#elif defined(__CUDACC__)
#define TTNN_UNROLL
#define TTNN_UNROLL_ON_GPU
#else
#define TTNN_UNROLL _Pragma("GCC unroll 16")
#define TTNN_UNROLL_ON_GPU _Pragma("GCC unroll 1")
#endif

namespace ttnn_ccl::kernels {

template <class To, class From>
TTNN_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// `Like<T, V>` has the shape of V and the element type T: a scalar if V is one, else a vector.
/// `Element<V>` is V's element type. kernels/cpu/vector.hpp adds the vector cases.
template <class V>
struct Lanes {
  using Element = V;
  template <class T>
  using Like = T;
};
template <class T, class V>
using Like = typename Lanes<V>::template Like<T>;
template <class V>
using Element = typename Lanes<V>::Element;

/// What one thread holds at a time: N scalars on a GPU, N vectors on a CPU.
template <class V, int N>
struct Pack {
  V at[N];
};

}  // namespace ttnn_ccl::kernels
