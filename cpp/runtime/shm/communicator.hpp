#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "runtime/shm/group.hpp"

namespace ttnn_ccl::shm {

/// The executor of a mesh whose devices are the processes of one host. Each runs its own device's
/// steps, so a launch needs the addresses of no other. All ranks must make the same calls in the
/// same order. Once ranks disagree, or one is lost, late or interrupted, every call throws.
class Communicator final : public Executor {
 public:
  /// `descriptor` is of a Segment of Group::segment_bytes(), and is taken over.
  Communicator(int descriptor, GroupOptions options);
  ~Communicator() override;

  int rank() const { return rank_; }
  int size() const { return size_; }

  void run(const Launch& launch) override { run(launch, Signature::of(launch)); }
  void run(const Launch& launch, const Signature& signature);
  void synchronize() override;

  /// Gives every rank the words of all. Without any, it is a barrier.
  std::vector<std::vector<std::int64_t>> exchange(const Signature& signature,
                                                  std::span<const std::int64_t> words);

  /// See Group.
  void skip_call();
  void poison(const std::string& reason);
  void give_up(const std::string& reason);
  /// Leaves the group, once a call that is under way has ended.
  void close();

 private:
  template <class Work>
  auto with_group(const Work& work);
  bool is_in_call() const { return caller_ == std::this_thread::get_id(); }
  void run_on_cpu(Group& group, const Launch& launch) const;

  int rank_;
  int size_;
  int forks_;
  std::mutex calling_;  // Held through a call, which may wait.
  std::mutex closing_;  // Keeps `group_` for threads that must not wait for that.
  std::atomic<std::thread::id> caller_;
  std::optional<Group> group_;
  std::unique_ptr<Executor> on_gpu_;  // Made by the first call on a GPU.
};

}  // namespace ttnn_ccl::shm
