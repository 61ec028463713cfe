#include "runtime/cuda/peers.hpp"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstring>

#include "core/error.hpp"
#include "runtime/cuda/driver.hpp"

namespace ttnn_ccl::cuda {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void check_driver(CUresult result) {
  if (result != CUDA_SUCCESS)
    fail<Error>("CUDA failed while queueing a signal or a wait: error ", result);
}

void write_value(cudaStream_t stream, std::uintptr_t address, std::uint32_t value) {
  static auto* const write = from_driver<decltype(cuStreamWriteValue32)>("cuStreamWriteValue32");
  check_driver(write(stream, address, value, CU_STREAM_WRITE_VALUE_DEFAULT));
}

void wait_for_value(cudaStream_t stream, std::uintptr_t address, std::uint32_t value) {
  static auto* const wait = from_driver<decltype(cuStreamWaitValue32)>("cuStreamWaitValue32");
  check_driver(wait(stream, address, value, CU_STREAM_WAIT_VALUE_GEQ));
}

std::uint32_t load(std::uint32_t& count) { return std::atomic_ref(count).load(); }

/// Counts wrap, and compare as the GPU compares them.
bool is_behind(std::uint32_t count, std::uint32_t other) {
  return static_cast<std::int32_t>(count - other) < 0;
}

}  // namespace

struct alignas(64) Peers::Counts {
  std::uint32_t begun;
  std::uint32_t rounds;
  std::uint32_t ended;
};

Peers::Peers(shm::Group& group, int gpu) : group_(group), gpu_(gpu) {
  const DeviceGuard guard(gpu);
  const auto pages = group.gpu_pages();
  constexpr const char* kDoing = "mapping a group's memory";
  check(cudaHostRegister(pages.data(), pages.size(), cudaHostRegisterMapped), kDoing);
  check(cudaHostGetDevicePointer(reinterpret_cast<void**>(&pages_on_gpu_), pages.data(), 0),
        kDoing);
}

Peers::~Peers() {
  for (void* memory : opened_) cudaIpcCloseMemHandle(memory);
  cudaHostUnregister(group_.gpu_pages().data());
  cudaGetLastError();
}

std::vector<std::byte*> Peers::share(std::byte* own, std::int64_t bytes) {
  using HandleWords = std::array<std::int64_t, sizeof(cudaIpcMemHandle_t) / sizeof(std::int64_t)>;
  constexpr const char* kDoing =
      "sharing GPU memory between processes (TTNN_CCL_TRANSPORT=torch does without)";
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, own), kDoing);
  Signature signature("sharing GPU memory");
  signature.count = bytes;
  group_.agree(signature, std::bit_cast<HandleWords>(handle));

  std::vector<std::byte*> all(options().size, own);
  for (int rank = 0; rank < options().size; ++rank) {
    if (rank == options().rank) continue;
    std::memcpy(&handle, group_.words_of(rank).data(), sizeof handle);
    void* memory = nullptr;
    check(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess), kDoing);
    all[rank] = static_cast<std::byte*>(opened_.emplace_back(memory));
  }
  group_.agree(signature);  // No kernel may start to wait for a rank that could not open a handle.
  return all;
}

int Peers::least(int own) {
  group_.agree(Signature("sizing the GPUs' workspaces"), std::array<std::int64_t, 1>{own});
  for (int rank = 0; rank < options().size; ++rank) {
    own = std::min(own, static_cast<int>(group_.words_of(rank)[0]));
  }
  return own;
}

Peers::Counts& Peers::counts(int rank) const {
  return reinterpret_cast<Counts*>(group_.gpu_pages().data())[rank];
}

std::uintptr_t Peers::on_gpu(const std::uint32_t& count) const {
  const auto offset = reinterpret_cast<const std::byte*>(&count) - group_.gpu_pages().data();
  return reinterpret_cast<std::uintptr_t>(pages_on_gpu_ + offset);
}

void Peers::begin_call(cudaStream_t stream) {
  write_value(stream, on_gpu(counts(options().rank).begun), ++calls_);
}

void Peers::end_call(cudaStream_t stream) {
  write_value(stream, on_gpu(counts(options().rank).ended), calls_);
}

void Peers::barrier(cudaStream_t stream) {
  write_value(stream, on_gpu(counts(options().rank).rounds), ++rounds_);
  for (int rank = 0; rank < options().size; ++rank) {
    if (rank != options().rank) wait_for_value(stream, on_gpu(counts(rank).rounds), rounds_);
  }
}

bool Peers::has_ended(int rank) const { return !is_behind(load(counts(rank).ended), calls_); }

std::string Peers::find_failure(Clock::duration stuck_for) const {
  Counts& own = counts(options().rank);
  int late = -1;
  for (int rank = 0; rank < options().size; ++rank) {
    if (rank == options().rank) continue;
    if (!group_.is_attached(rank) && !has_ended(rank)) {
      return concat("rank ", rank, " has died or left the group during a call on a GPU");
    }
    if (is_behind(load(counts(rank).begun), load(own.begun)) ||
        is_behind(load(counts(rank).rounds), load(own.rounds)))
      late = rank;
  }
  if (stuck_for < group_.timeout()) return {};
  return concat(late < 0 ? "a peer" : concat("rank ", late), "'s GPU did not answer within ",
                group_.timeout().count(), " ms");
}

void Peers::watch(std::function<void()> abandon) {
  watcher_ = std::jthread([this, abandon = std::move(abandon)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    Counts& own = counts(options().rank);
    std::uint32_t seen = 0;
    auto last_progress = Clock::now();
    for (auto pause = 50ms;
         !stopped.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });) {
      pause = 50ms;
      // Work of the caller's own that is queued before a call may take as long as it likes.
      if (load(own.ended) == load(own.begun) || load(own.begun) != seen)
        last_progress = Clock::now();
      seen = load(own.begun);
      if (has_ended(options().rank)) continue;
      if (const auto reason = find_failure(Clock::now() - last_progress); !reason.empty())
        group_.poison(reason);
      if (!group_.is_poisoned()) continue;
      // Streams that are still alive write their own counts again, so once is not enough.
      for (int rank = 0; rank < options().size; ++rank) {
        std::atomic_ref(counts(rank).rounds).store(rounds_ + (1U << 30));
      }
      abandon();
      pause = 1ms;
    }
  });
}

void Peers::finish() noexcept {
  // A GPU that has faulted never ends its calls, but then its synchronisation returns at once.
  int previous = 0;
  cudaGetDevice(&previous);
  cudaSetDevice(gpu_);
  cudaDeviceSynchronize();
  cudaSetDevice(previous);
  const auto deadline = Clock::now() + 1s;
  for (int rank = 0; rank < options().size; ++rank) {
    while (!has_ended(rank) && group_.is_attached(rank) && Clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
  }
  watcher_ = {};
}

}  // namespace ttnn_ccl::cuda
