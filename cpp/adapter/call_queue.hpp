// Running a group's asynchronous calls in order, on a thread and a stream of the group's own.
// If they ran inline, ranks that start calls on two groups in opposite orders would deadlock.
#pragma once

#include <c10/core/StreamGuard.h>

#include <deque>
#include <thread>

#include "adapter/work.hpp"

namespace ttnn_ccl::adapter {

class CallQueue {
 public:
  CallQueue(std::shared_ptr<Endpoint> endpoint, int rank)
      : state_(std::make_shared<State>(std::move(endpoint), rank)) {}
  ~CallQueue() { stop(); }
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;

  /// A future's callback runs on the queue's thread, and may wait for a call that it makes. Had the
  /// future ended sooner, the callback would have run on the caller's thread, ahead of later calls.
  /// So such a call runs at once. So does one that the endpoint is going to refuse.
  bool must_run_inline() const {
    return state_->is_stopped || serving == state_.get() || state_->endpoint->has_forked();
  }

  /// `job` must not throw. On a GPU it follows what the caller has queued, and keeps `tensors`
  /// safe.
  void submit(const Tensors& tensors, std::function<void()> job) {
    std::optional<c10::Stream> stream;
    std::shared_ptr<StreamMark> queued;
    const std::scoped_lock lock(state_->mutex);
    if (!tensors.empty() && tensors.front().is_cuda()) {
      const at::Device gpu = tensors.front().device();
      const c10::impl::VirtualGuardImpl cuda(gpu.type());
      if (!stream_ || stream_->device() != gpu) stream_ = cuda.getStreamFromGlobalPool(gpu);
      stream = stream_;
      queued = std::make_shared<StreamMark>(gpu);
      for (const at::Tensor& tensor : tensors) {
        if (tensor.is_cuda() && tensor.has_storage())
          cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), *stream);
      }
    }
    state_->jobs.push_back({std::move(job), stream, std::move(queued)});
    state_->is_drained = false;
    state_->changed.notify_all();
    if (!thread_) thread_ = std::make_unique<std::thread>(serve, state_);
  }

  /// Waits for the queued calls and their callbacks, so that a synchronous one may follow them.
  void drain() {
    if (state_->is_drained || must_run_inline()) return;
    std::unique_lock lock(state_->mutex);
    wait_until(*state_->endpoint, state_->rank, lock, state_->changed, {},
               [&] { return state_->jobs.empty(); });
    if (state_->last_mark) state_->last_mark->block_current_stream(*state_->endpoint);
    state_->is_drained = true;
  }

  /// Lets the calls end. Those that have not after `patience` fail.
  void stop(std::optional<milliseconds> patience = {}) {
    if (state_->endpoint->has_forked())
      return void(thread_.release());  // The child has no such thread.
    std::unique_lock lock(state_->mutex);
    const auto thread = std::move(thread_);
    state_->is_stopped = true;
    state_->changed.notify_all();
    if (!thread) return;
    const auto has_ended = [&] {
      return !patience ||
             state_->changed.wait_for(lock, *patience, [&] { return state_->jobs.empty(); });
    };
    if (serving == state_.get()) return thread->detach();
    if (!has_ended()) state_->endpoint->poison("a rank has exited with a call unfinished");
    const bool may_join = has_ended();
    lock.unlock();
    may_join ? thread->join() : thread->detach();
  }

 private:
  struct Job {
    std::function<void()> run;
    std::optional<c10::Stream> stream;
    std::shared_ptr<StreamMark> queued;
  };

  /// The thread shares it, as a job may drop the last reference to the group.
  struct State {
    State(std::shared_ptr<Endpoint> endpoint, int rank)
        : endpoint(std::move(endpoint)), rank(rank) {}

    std::shared_ptr<Endpoint> endpoint;
    int rank;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Job> jobs;  // The first stays while it runs.
    std::shared_ptr<StreamMark> last_mark;
    std::atomic<bool> is_drained = true;
    std::atomic<bool> is_stopped = false;
  };

  static void serve(const std::shared_ptr<State>& state) {
    serving = state.get();
    std::unique_lock lock(state->mutex);
    while (true) {
      state->changed.wait(lock, [&] { return state->is_stopped || !state->jobs.empty(); });
      if (state->jobs.empty()) return;
      Job job = std::move(state->jobs.front());
      lock.unlock();
      const auto mark = run(*state->endpoint, std::move(job));
      lock.lock();
      if (mark) state->last_mark = mark;
      state->jobs.pop_front();
      state->changed.notify_all();
    }
  }

  static std::shared_ptr<StreamMark> run(Endpoint& endpoint, Job job) {
    try {
      const c10::OptionalStreamGuard on_stream(job.stream);
      if (job.queued) job.queued->block_current_stream(endpoint);
      std::exchange(job.run, {})();
      return job.stream ? std::make_shared<StreamMark>(job.stream->device()) : nullptr;
    } catch (
        const c10::Error& error) {  // Of CUDA. The job must still end, or its waits never would.
      endpoint.poison(concat("a queued call failed: ", error.what_without_backtrace()));
      if (job.run) job.run();
      return nullptr;
    }
  }

  static inline thread_local const State* serving = nullptr;

  std::shared_ptr<State> state_;
  std::optional<c10::Stream> stream_;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace ttnn_ccl::adapter
