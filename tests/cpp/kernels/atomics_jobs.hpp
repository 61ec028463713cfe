// What each thread of the atomics' tests does. g++ compiles it for the host and nvcc for the GPU.
#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "kernels/common/atomics.hpp"

#ifdef __CUDACC__
#define TTNN_JOB static __device__
#else
#define TTNN_JOB static
#endif

namespace ttnn_ccl::test {

/// Combines `values[i]` into `targets[i % elements]`, and keeps what was there in `olds[i]`.
struct CombineJob {
  DType dtype;
  ReduceType op;
  bool is_relaxed;  ///< And of GPU scope. Otherwise acquire-release, and of system scope.
  int elements;
  int entries;
  int rounds;
  void* targets;
  const void* values;
  void* olds;
};

/// Two threads take turns to add one to each word of `message`, with only `turn` to order them.
struct MessageJob {
  int turn_bytes;
  int turns;
  int words;
  void* turn;
  std::int32_t* message;
};

/// These wait for the kernel, and throw if it failed.
void run_on_gpu(const CombineJob& job, int threads);
void run_on_gpu(const MessageJob& job, int threads);

template <class Format, ReduceType kOp>
TTNN_JOB void combine_entries(const CombineJob& job, int thread, int threads) {
  using kernels::atomic_combine, kernels::MemoryOrder, kernels::Scope;
  using Stored = typename Format::Stored;
  for (int round = 0; round < job.rounds; ++round) {
    for (int i = thread; i < job.entries; i += threads) {
      Stored& target = static_cast<Stored*>(job.targets)[i % job.elements];
      const auto value = kernels::to_wide<Format>(static_cast<const Stored*>(job.values)[i]);
      static_cast<Stored*>(job.olds)[i] =
          job.is_relaxed
              ? atomic_combine<kOp, Format, MemoryOrder::Relaxed, Scope::Gpu>(target, value)
              : atomic_combine<kOp, Format, MemoryOrder::AcquireRelease>(target, value);
    }
  }
}

template <class Format>
TTNN_JOB void combine_as(const CombineJob& job, int thread, int threads) {
  switch (job.op) {
    case ReduceType::Max: return combine_entries<Format, ReduceType::Max>(job, thread, threads);
    case ReduceType::Min: return combine_entries<Format, ReduceType::Min>(job, thread, threads);
    default: return combine_entries<Format, ReduceType::Sum>(job, thread, threads);
  }
}

TTNN_JOB inline void run_thread(const CombineJob& job, int thread, int threads) {
  switch (job.dtype) {
    case DType::Float16: return combine_as<kernels::Float16>(job, thread, threads);
    case DType::BFloat16: return combine_as<kernels::BFloat16>(job, thread, threads);
    case DType::Int32: return combine_as<kernels::Plain<std::int32_t>>(job, thread, threads);
    case DType::Int64: return combine_as<kernels::Plain<std::int64_t>>(job, thread, threads);
    default: return combine_as<kernels::Plain<float>>(job, thread, threads);
  }
}

/// Lets other threads run, and then tells the time, to within a factor of two on a GPU.
TTNN_JOB inline std::int64_t nanoseconds_after_pause() {
#ifdef __CUDACC__
  return clock64();
#else
  std::this_thread::yield();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
}

template <class Turn>
TTNN_JOB void take_turns(const MessageJob& job, int thread, int threads) {
  using kernels::MemoryOrder;
  Turn& turn = *static_cast<Turn*>(job.turn);
  const std::int64_t deadline = nanoseconds_after_pause() + 30'000'000'000;
  for (int own = thread; own < job.turns; own += threads) {
    while (kernels::atomic_load<MemoryOrder::Acquire>(turn) != own) {
      if (nanoseconds_after_pause() > deadline) return;
    }
    for (int i = 0; i < job.words; ++i) ++job.message[i];
    kernels::atomic_store<MemoryOrder::Release>(turn, static_cast<Turn>(Turn{1} + own));
  }
}

TTNN_JOB inline void run_thread(const MessageJob& job, int thread, int threads) {
  switch (job.turn_bytes) {
    case 2: return take_turns<std::int16_t>(job, thread, threads);
    case 4: return take_turns<std::int32_t>(job, thread, threads);
    default: return take_turns<std::int64_t>(job, thread, threads);
  }
}

}  // namespace ttnn_ccl::test
