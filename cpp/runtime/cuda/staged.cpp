// Calls between processes that share a GPU. Each exchange costs them a switch of context, so a
// round has only one: every rank stages a piece of its input where all can read it, the streams
// wait for each other, and every rank computes the program's flows for its own output with the
// tiled kernels.
#include <algorithm>

#include "kernels/cuda/tiled.hpp"
#include "runtime/cuda/geometry.hpp"
#include "runtime/cuda/peers.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::kLargeMesh;
using kernels::cuda::kSmallMesh;

// Rounds use two of these in turn. Nobody is more than a round ahead, as each has a barrier.
constexpr std::int64_t kSetBytes = std::int64_t{16} << 20;

/// One launch of the tiled kernels, from some buffers into one.
template <int kCapacity>
class Batch {
 public:
  Batch(const Launch& launch, std::span<std::byte* const> inputs, std::byte* output,
        kernels::cuda::Queue queue)
      : queue_(queue), addresses_(reinterpret_cast<std::intptr_t>(output)) {
    call_.group_size = launch.groups.size;
    call_.reduction = kernels::make_reduction(launch.dtype, launch.op, launch.groups.size);
    std::ranges::copy(inputs, call_.inputs);
    call_.outputs[0] = output;
    for (const std::byte* input : inputs) addresses_ |= reinterpret_cast<std::intptr_t>(input);
  }

  void add(const Chunk& bytes, Flow flow) {
    if (call_.task_count == kCapacity) launch();
    flow.first_receiver = 0;
    flow.receivers = 1;
    call_.tasks[call_.task_count++] = {bytes, flow, 0,
                                       static_cast<std::int16_t>(access_bytes(bytes, addresses_))};
  }

  void launch() {
    check(kernels::cuda::launch(call_, queue_), "launching a collective");
    call_.task_count = 0;
  }

 private:
  kernels::cuda::TiledCall<kCapacity> call_;
  kernels::cuda::Queue queue_;
  std::int64_t addresses_;
};

class StagedExecutor final : public Executor {
 public:
  explicit StagedExecutor(Peers& peers)
      : peers_(peers),
        hopper_(runs_hopper_code(peers.gpu())),
        tiled_(make_tiled_executor(peers.gpu())),
        own_(allocate(peers.gpu(), 2 * kSetBytes)),
        staging_(peers.share(own_.get(), 2 * kSetBytes)) {}

  void run(const Launch& launch) override {
    launch.groups.size <= kSmallMesh ? run_rounds<kSmallMesh>(launch)
                                     : run_rounds<kLargeMesh>(launch);
    if (launch.fusion) {  // The sum is in the output, and a group of one finishes it there.
      Launch alone = launch.of_device(peers_.options().rank);
      alone.inputs = alone.outputs;
      tiled_->run(alone);
    }
  }

 private:
  template <int kCapacity>
  void run_rounds(const Launch& launch) {
    const ProgramKey& key = launch.program->key();
    const int group = launch.groups.group_of(peers_.options().rank);
    const int rank = launch.groups.rank_of(peers_.options().rank);
    const kernels::cuda::Queue queue{static_cast<cudaStream_t>(launch.streams.front()), hopper_};
    const int slots =
        key.collective == Collective::AllGather || launch.chunks_per_group() == 1 ? 1 : key.size;
    const std::int64_t piece_bytes = kSetBytes / slots / 256 * 256;
    // Of all groups, since all ranks take part in a barrier.
    const std::int64_t longest =
        std::ranges::max(launch.chunks, {}, &Chunk::count).count * element_size(launch.dtype);

    std::vector<std::byte*> sets(key.size);
    for (std::int64_t piece = 0; piece * piece_bytes < longest; ++piece, ++rounds_) {
      for (int peer = 0; peer < key.size; ++peer) {
        sets[peer] = staging_[launch.groups.device(group, peer)] + rounds_ % 2 * kSetBytes;
      }
      std::byte* const input = launch.input(group, rank);
      Batch<kCapacity> stage(launch, {&input, 1}, sets[rank], queue);
      const auto each_part = [&](auto takers, Window Chunk::* side, const auto& use) {
        for (int index = 0; index < launch.chunks_per_group(); ++index) {
          if (!takers(key, index).contains(rank)) continue;
          const Chunk bytes = in_bytes(launch.chunks_of(group)[index], launch.dtype);
          std::int64_t staged = index % slots * piece_bytes;
          for (const auto& [count, window] :
               rectangles(bytes.*side, slice_of(bytes.count, piece_bytes, piece))) {
            use(index, count, window, Window::dense(staged, count));
            staged += count;
          }
        }
      };
      each_part(contributors, &Chunk::input,
                [&](int /*index*/, std::int64_t count, Window own, Window staged) {
                  stage.add({count, own, staged}, Flow{});
                });
      stage.launch();
      peers_.barrier(queue.stream);

      // Not overlapped, or it could start before the barrier has let it.
      Batch<kCapacity> finish(launch, sets, launch.output(group, rank), {queue.stream, false});
      each_part(receivers, &Chunk::output,
                [&](int index, std::int64_t count, Window own, Window staged) {
                  finish.add({count, staged, own}, launch.program->flows()[index]);
                });
      finish.launch();
    }
  }

  Peers& peers_;
  bool hopper_;
  std::unique_ptr<Executor> tiled_;
  std::shared_ptr<std::byte> own_;
  std::vector<std::byte*> staging_;  // By rank.
  std::int64_t rounds_ = 0;
};

}  // namespace

std::unique_ptr<Executor> make_staged_executor(Peers& peers) {
  return std::make_unique<StagedExecutor>(peers);
}

}  // namespace ttnn_ccl::cuda
