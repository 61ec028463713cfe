#include "runtime/shm/communicator.hpp"

#include <utility>

#include "core/error.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/fork.hpp"

namespace ttnn_ccl::shm {

Communicator::Communicator(int descriptor, GroupOptions options)
    : rank_(options.rank),
      size_(options.size),
      forks_(fork_depth()),
      group_(std::in_place, descriptor, std::move(options)) {}

Communicator::~Communicator() {
  // A forked child has neither the GPU nor the thread that watches it.
  if (fork_depth() != forks_) std::ignore = on_gpu_.release();
}

/// A rank that leaves a call early would leave the others waiting, so any exception fails them all.
template <class Work>
auto Communicator::with_group(const Work& work) {
  if (fork_depth() != forks_)
    fail("this group belongs to the parent process; a forked child cannot use it");
  if (is_in_call())
    fail<Error>("a signal handler cannot use the group whose call it has interrupted");
  const std::scoped_lock lock(calling_);
  if (!group_) fail("this group has been destroyed; make a new one");
  caller_ = std::this_thread::get_id();
  const auto forget = [](std::atomic<std::thread::id>* caller) { *caller = std::thread::id{}; };
  const std::unique_ptr<std::atomic<std::thread::id>, decltype(forget)> until_return(&caller_,
                                                                                     forget);
  try {
    return work(*group_);
  } catch (const std::exception& error) {
    const std::string reason = error.what();
    group_->poison(concat("rank ", rank_, " failed: ", reason.substr(0, reason.find('\n'))));
    throw;
  }
}

void Communicator::run(const Launch& launch, const Signature& signature) {
  if (launch.gpu) cuda::refuse_capture(launch.name, *launch.gpu, launch.streams.front());
  with_group([&](Group& group) {
    // A device that is alone has nobody to agree with, and the others may have nothing to do.
    if (launch.groups.size > 1) group.meet(signature);
    if (!launch.gpu) {
      run_on_cpu(group, launch);
    } else if (launch.groups.size == 1) {
      cuda::make_tiled_executor(*launch.gpu)->run(launch.of_device(rank_));
    } else {
      if (!on_gpu_) on_gpu_ = cuda::make_ipc_executor(group, *launch.gpu);
      on_gpu_->run(launch);
    }
    group.leave_call();
  });
}

void Communicator::run_on_cpu(Group& group, const Launch& launch) const {
  const Groups& groups = launch.groups;
  const int own = groups.group_of(rank_);
  const int rank = groups.rank_of(rank_);
  const cpu::RankCall call{.program = *launch.program,
                           .dtype = launch.dtype,
                           .op = launch.op,
                           .chunks = launch.chunks_of(own),
                           .input = launch.input(own, rank),
                           .output = launch.output(own, rank),
                           .first_peer = groups.device(own, 0),
                           .peer_stride = groups.rank_stride};
  launch.fusion ? group.runner().run_fused(call, *launch.fusion, launch.epilogue(own, rank))
                : group.runner().run(call);
}

void Communicator::synchronize() {
  with_group([&](Group& /*group*/) {
    if (on_gpu_) on_gpu_->synchronize();
  });
}

std::vector<std::vector<std::int64_t>> Communicator::exchange(const Signature& signature,
                                                              std::span<const std::int64_t> words) {
  if (words.size() > Group::kMaxWords) fail(signature.op.data(), ": a tensor has too many dims");
  return with_group([&](Group& group) {
    group.meet(signature, words);
    group.leave_call();
    std::vector<std::vector<std::int64_t>> all(size_);
    for (int rank = 0; rank < size_; ++rank) {
      all[rank].assign(group.words_of(rank).begin(), group.words_of(rank).end());
    }
    return all;
  });
}

void Communicator::skip_call() {
  if (fork_depth() != forks_) return;
  const std::scoped_lock lock(closing_);
  if (group_) group_->skip_call();
}

void Communicator::poison(const std::string& reason) {
  if (fork_depth() != forks_) return;
  const std::scoped_lock lock(closing_);
  if (group_) group_->poison(reason);
}

void Communicator::give_up(const std::string& reason) {
  with_group([&](Group& group) { group.give_up(reason); });
}

void Communicator::close() {
  if (fork_depth() != forks_) return;
  if (is_in_call()) {  // From a signal handler. The interrupted call still needs the memory.
    poison(concat("rank ", rank_, " has destroyed the group during a call"));
    return;
  }
  const std::scoped_lock call_has_ended(calling_);
  on_gpu_.reset();
  const std::scoped_lock lock(closing_);
  group_.reset();
}

}  // namespace ttnn_ccl::shm
