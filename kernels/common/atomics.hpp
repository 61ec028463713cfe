// Atomic load, store, add, max and min, for the host and the device.
//
// The read-modify-writes take a number format and compute as the collectives do: in the format's
// wide type, rounded once, with subnormals kept, NaN winning and -0.0 below +0.0. Each touches only
// its own element, so 16-bit neighbours do not disturb each other.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda/atomic>
#else
#include <atomic>
#endif

#include "kernels/common/operators.hpp"

namespace ttnn_ccl::kernels {

enum class MemoryOrder : std::uint8_t { Relaxed, Acquire, Release, AcquireRelease, Sequential };

/// Who else may touch the element: threads of this GPU, or anyone. The host has only the latter.
enum class Scope : std::uint8_t { Gpu, System };

namespace atomics {

#ifdef __CUDACC__
namespace standard = ::cuda::std;
template <Scope kScope>
inline constexpr auto kThreadScope =
    kScope == Scope::Gpu ? ::cuda::thread_scope_device : ::cuda::thread_scope_system;
template <class T, Scope kScope>
using Reference = ::cuda::atomic_ref<T, kThreadScope<kScope>>;
#else
namespace standard = std;
template <class T, Scope>
using Reference = std::atomic_ref<T>;
#endif

TTNN_INLINE constexpr standard::memory_order native(MemoryOrder order) {
  switch (order) {
    case MemoryOrder::Relaxed: return standard::memory_order_relaxed;
    case MemoryOrder::Acquire: return standard::memory_order_acquire;
    case MemoryOrder::Release: return standard::memory_order_release;
    case MemoryOrder::AcquireRelease: return standard::memory_order_acq_rel;
    default: return standard::memory_order_seq_cst;
  }
}

/// The integer that holds an element's bits.
template <class T>
using Word = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// An atomic view of a word.
template <class W, MemoryOrder kOrder, Scope kScope>
struct View {
  W& word;

  TTNN_MEMBER W load() const { return Reference<W, kScope>(word).load(native(kOrder)); }
  TTNN_MEMBER void store(W value) const { Reference<W, kScope>(word).store(value, native(kOrder)); }
  /// If that fails, `expected` becomes what the word holds.
  TTNN_MEMBER bool replace(W& expected, W value) const {
    return Reference<W, kScope>(word).compare_exchange_weak(expected, value, native(kOrder));
  }
};

#ifdef __CUDACC__
/// libcu++ has no 16-bit words, or widens them to 32 bits, which may pass a tensor's end.
template <MemoryOrder kOrder, Scope kScope>
struct View<std::uint16_t, kOrder, kScope> {
  volatile std::uint16_t& word;

  __device__ std::uint16_t load() const {
    fence_unless(MemoryOrder::Acquire);
    const std::uint16_t value = word;
    fence_unless(MemoryOrder::Release);
    return value;
  }
  __device__ void store(std::uint16_t value) const {
    fence_unless(MemoryOrder::Acquire);
    word = value;
  }
  __device__ bool replace(std::uint16_t& expected, std::uint16_t value) const {
    const std::uint16_t wanted = expected;
    fence_unless(MemoryOrder::Acquire);
    asm volatile("atom.relaxed.sys.cas.b16 %0, [%1], %2, %3;"
                 : "=h"(expected)
                 : "l"(&word), "h"(wanted), "h"(value)
                 : "memory");
    fence_unless(MemoryOrder::Release);
    return expected == wanted;
  }

 private:
  static __device__ void fence_unless(MemoryOrder only) {
    if (kOrder == MemoryOrder::Relaxed || kOrder == only) return;
    ::cuda::atomic_thread_fence(native(kOrder), kThreadScope<kScope>);
  }
};
#endif

template <MemoryOrder kOrder, Scope kScope, class T>
TTNN_INLINE auto view(T& element) {
  static_assert(sizeof(T) == sizeof(Word<T>));
  return View<Word<T>, kOrder, kScope>{reinterpret_cast<Word<T>&>(element)};
}

}  // namespace atomics

TTNN_EITHER_SIDE
template <MemoryOrder kOrder, Scope kScope = Scope::System, class T>
TTNN_INLINE T atomic_load(T& element) {
  static_assert(kOrder != MemoryOrder::Release && kOrder != MemoryOrder::AcquireRelease);
  return bits_as<T>(atomics::view<kOrder, kScope>(element).load());
}

TTNN_EITHER_SIDE
template <MemoryOrder kOrder, Scope kScope = Scope::System, class T>
TTNN_INLINE void atomic_store(T& element, std::type_identity_t<T> value) {
  static_assert(kOrder != MemoryOrder::Acquire && kOrder != MemoryOrder::AcquireRelease);
  atomics::view<kOrder, kScope>(element).store(bits_as<atomics::Word<T>>(value));
}

/// Adds `value` to `element`, or takes their maximum or minimum. Returns what was there before.
TTNN_EITHER_SIDE
template <ReduceType kOp, class Format, MemoryOrder kOrder, Scope kScope = Scope::System>
TTNN_INLINE typename Format::Stored atomic_combine(typename Format::Stored& element,
                                                   typename Format::Wide value) {
  using Stored = typename Format::Stored;
  using Word = atomics::Word<Stored>;
  if constexpr (kOp == ReduceType::Sum && std::is_integral_v<typename Format::Wide>) {
    const atomics::Reference<Word, kScope> word(reinterpret_cast<Word&>(element));
    return word.fetch_add(value, atomics::native(kOrder));
  } else {
#ifdef __CUDA_ARCH__
    // A GPU's own addition flushes subnormals. Beside a term this large, none matters or arises.
    if constexpr (kOp == ReduceType::Sum && std::is_same_v<Stored, float>) {
      const atomics::Reference<float, kScope> number(element);
      if (fabsf(value) >= 0x1p-100F) return number.fetch_add(value, atomics::native(kOrder));
    }
#endif
    auto seen = bits_as<Word>(atomic_load<MemoryOrder::Relaxed, kScope>(element));
    // Not a wait: a try fails only because another thread's has succeeded.
    while (true) {
      const auto before = bits_as<Stored>(seen);
      const auto after =
          bits_as<Word>(to_stored<Format>(combine<kOp>(to_wide<Format>(before), value)));
      if (kOrder == MemoryOrder::Relaxed && after == seen) return before;
      if (atomics::view<kOrder, kScope>(element).replace(seen, after)) return before;
    }
  }
}

}  // namespace ttnn_ccl::kernels
