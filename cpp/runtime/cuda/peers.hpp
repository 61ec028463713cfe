#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/cuda/api.hpp"
#include "runtime/shm/group.hpp"

namespace ttnn_ccl::cuda {

/// The GPUs of a group's other processes, as one rank sees them: their memory and their progress.
///
/// Streams count calls and rounds in the group's host memory. A wait on a stream has no timeout, so
/// a thread watches those counts, and lets the stream go on once the group has failed.
class Peers {
 public:
  Peers(shm::Group& group, int gpu);
  ~Peers();
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;

  const shm::GroupOptions& options() const { return group_.options(); }
  int gpu() const { return gpu_; }

  /// By rank, the address of the `bytes` that each has given. All ranks must call this together,
  /// with whole allocations of the library's own: IPC refuses torch's expandable segments.
  std::vector<std::byte*> share(std::byte* own, std::int64_t bytes);

  /// The least that any rank gives. All ranks must call this together.
  int least(int own);

  void begin_call(cudaStream_t stream);
  /// What follows on `stream` waits until every rank's stream has come this far.
  void barrier(cudaStream_t stream);
  void end_call(cudaStream_t stream);

  /// Starts the watch. After a failure it calls `abandon` until this rank's calls have ended.
  void watch(std::function<void()> abandon);
  /// Waits for this rank's calls, and briefly for the others', which may still read its memory.
  void finish() noexcept;

 private:
  struct Counts;

  Counts& counts(int rank) const;
  std::uintptr_t on_gpu(const std::uint32_t& count) const;
  bool has_ended(int rank) const;
  std::string find_failure(std::chrono::steady_clock::duration stuck_for) const;

  shm::Group& group_;
  int gpu_;
  std::byte* pages_on_gpu_ = nullptr;
  std::vector<void*> opened_;
  std::atomic<std::uint32_t> calls_ = 0;  // Queued so far.
  std::atomic<std::uint32_t> rounds_ = 0;
  std::jthread watcher_;
};

std::unique_ptr<Transport> make_concurrent_transport(Peers& peers);
std::unique_ptr<Transport> make_staged_transport(Peers& peers);

}  // namespace ttnn_ccl::cuda
