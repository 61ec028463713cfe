// One process's part of the calls that a group makes on its GPUs.
//
// Ranks with a GPU each run the concurrent kernels, over workspaces that they share by CUDA IPC.
// Processes on one GPU take turns at it, so a kernel that spins only keeps its peer from running.
// There the stream waits instead: see staged.cpp.
#include <set>

#include "core/error.hpp"
#include "runtime/cuda/peers.hpp"

namespace ttnn_ccl::cuda {
namespace {

bool any_share_a_gpu(shm::Group& group, int gpu) {
  const auto own = static_cast<std::int64_t>(std::hash<std::string>{}(group.options().gpu_id(gpu)));
  group.agree(Signature("finding the GPUs"), {&own, 1});
  std::set<std::int64_t> distinct;
  for (int rank = 0; rank < group.options().size; ++rank) distinct.insert(group.words_of(rank)[0]);
  return std::ssize(distinct) < group.options().size;
}

class IpcTransport final : public Transport {
 public:
  IpcTransport(shm::Group& group, int gpu) : group_(group), gpu_(gpu), peers_(group, gpu) {
    const DeviceGuard guard(gpu);
    kernels_ = any_share_a_gpu(group, gpu) ? make_staged_transport(peers_)
                                           : make_concurrent_transport(peers_);
    ended_ = make_event();
    peers_.watch([this] { kernels_->poison("the group has failed"); });
  }

  ~IpcTransport() override { peers_.finish(); }
  IpcTransport(const IpcTransport&) = delete;
  IpcTransport& operator=(const IpcTransport&) = delete;

  void run(const Launch& launch) override {
    if (launch.gpu != gpu_) {
      fail<Error>(launch.name, ": this rank has used cuda:", gpu_,
                  " in this group, and now cuda:", launch.gpu.value_or(-1), "; keep to one GPU");
    }
    const DeviceGuard guard(gpu_);
    auto* const stream = static_cast<cudaStream_t>(launch.streams.front());
    // Calls share memory, so they must follow each other whatever their streams.
    if (stream != last_stream_)
      check(cudaStreamWaitEvent(stream, ended_.get()), "ordering streams");
    last_stream_ = stream;
    peers_.begin_call(stream);
    try {
      kernels_->run(launch);
    } catch (...) {
      peers_.end_call(stream);
      throw;
    }
    peers_.end_call(stream);
    check(cudaEventRecord(ended_.get(), stream), "ordering streams");
  }

  void synchronize() override {
    check(cudaEventSynchronize(ended_.get()), "waiting for the GPU");
    group_.throw_if_poisoned();
    kernels_->synchronize();
  }

 private:
  shm::Group& group_;
  int gpu_;
  Peers peers_;
  std::unique_ptr<Transport> kernels_;
  OwnedEvent ended_;
  cudaStream_t last_stream_ = nullptr;
};

}  // namespace

bool is_capturing(int gpu, Stream stream) {
  const DeviceGuard guard(gpu);
  return is_capturing(static_cast<cudaStream_t>(stream));
}

std::unique_ptr<Transport> make_ipc_transport(shm::Group& group, int gpu) {
  require_usable(gpu);
  return std::make_unique<IpcTransport>(group, gpu);
}

}  // namespace ttnn_ccl::cuda
