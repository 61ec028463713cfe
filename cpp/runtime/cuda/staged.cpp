// Calls between processes that share a GPU. Each exchange costs them a switch of context, so a
// round has only one: every rank stages a piece of its input where all can read it, the streams
// wait for each other, and every rank computes the program's flows for its own output with the
// tiled kernels.
#include <algorithm>

#include "runtime/cuda/peers.hpp"

namespace ttnn_ccl::cuda {
namespace {

// Rounds use two of these in turn. Nobody is more than a round ahead, as each has a barrier.
constexpr std::int64_t kSetBytes = std::int64_t{16} << 20;

class StagedTransport final : public Transport {
 public:
  explicit StagedTransport(Peers& peers)
      : peers_(peers),
        hopper_(runs_hopper_code(peers.gpu())),
        tiled_(make_tiled_transport(peers.gpu())),
        own_(allocate(peers.gpu(), 2 * kSetBytes)),
        staging_(peers.share(own_.get(), 2 * kSetBytes)) {}

  void run(const Launch& launch) override {
    const ProgramKey& key = launch.program->key();
    const int device = peers_.options().rank;
    const int group = launch.groups.group_of(device);
    const int rank = launch.groups.rank_of(device);
    Stream stream = launch.streams.front();
    const int slots =
        key.collective == Collective::AllGather || launch.chunks_per_group() == 1 ? 1 : key.size;
    const std::int64_t piece_length = kSetBytes / slots / 256 * 256 / element_size(launch.dtype);
    // Of all groups, since all ranks take part in a barrier.
    const std::int64_t longest = std::ranges::max(launch.chunks, {}, &Chunk::count).count;

    std::vector<std::byte*> sets(key.size);
    for (std::int64_t piece = 0; piece * piece_length < longest; ++piece, ++rounds_) {
      for (int peer = 0; peer < key.size; ++peer) {
        sets[peer] = staging_[launch.groups.device(group, peer)] + rounds_ % 2 * kSetBytes;
      }
      Batch stage{launch.dtype, launch.op, {launch.input(group, rank)}, sets[rank]};
      Batch finish{launch.dtype, launch.op, sets, launch.output(group, rank)};
      for (int index = 0; index < launch.chunks_per_group(); ++index) {
        const Chunk& chunk = launch.chunks_of(group)[index];
        const Range elements = slice_of(chunk.count, piece_length, piece);
        const std::int64_t slot = index % slots * piece_length;
        if (contributors(key, index).contains(rank)) stage.pack(chunk.input, elements, slot);
        if (!receivers(key, index).contains(rank)) continue;
        finish.unpack(slot, launch.program->flows()[index], chunk.output, elements);
      }
      cuda::run(stage, peers_.gpu(), stream, hopper_);
      peers_.barrier(static_cast<cudaStream_t>(stream));
      cuda::run(finish, peers_.gpu(), stream);  // An early start would come before the barrier.
    }
    if (launch.fusion) tiled_->run(launch.epilogue_of(device));
  }

 private:
  Peers& peers_;
  bool hopper_;
  std::unique_ptr<Transport> tiled_;
  std::shared_ptr<std::byte> own_;
  std::vector<std::byte*> staging_;  // By rank.
  std::int64_t rounds_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(Peers& peers) {
  return std::make_unique<StagedTransport>(peers);
}

}  // namespace ttnn_ccl::cuda
