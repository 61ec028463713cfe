// Any program as all-to-alls. The network only moves bytes, and our kernels compute each chunk's
// flow from what arrives. The bits are therefore those of any other transport.
//
// As a rule, a chunk's contributors send it straight to its receivers. But a large chunk that the
// whole group receives goes in two rounds: each rank computes one share, and then sends it to all.
// A long call is cut into pieces, so that the buffers do not grow with the tensor.
#include "transports/network_rounds.hpp"

#include <algorithm>

#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"

namespace ttnn_ccl {
namespace {

// About what a rank sends, and receives, in one round.
constexpr std::int64_t kRoundBytes = std::int64_t{16} << 20;
// Up to this many bytes from all ranks together, one round is quicker than two of less.
constexpr std::int64_t kMaxOneRoundBytes = std::int64_t{1} << 20;

/// Some elements of a chunk, which each sender gives to each receiver.
struct Move {
  Range senders;
  Range receivers;
  Window from;
  Window to;
  Range elements;
  Flow flow;
};

/// Finds out whether some moves, in turn, take one unbroken run of a tensor. That needs no copy.
class Run {
 public:
  void extend(const Window& window, Range elements) {
    if (elements.size() == 0) return;
    const std::int64_t first = window.offset + elements.begin;
    if (length_ == 0) begin_ = first;
    is_broken_ = is_broken_ || elements.end > window.run || first != begin_ + length_;
    length_ += elements.size();
  }
  void give_up() { is_broken_ = true; }

  /// Its address, or null.
  std::byte* in(std::byte* tensor, DType dtype) const {
    return is_broken_ || length_ == 0 ? nullptr : tensor + begin_ * element_size(dtype);
  }

 private:
  std::int64_t begin_ = 0;
  std::int64_t length_ = 0;
  bool is_broken_ = false;
};

/// Into how many shares each chunk is cut, so that every rank has one. 0 means a single round.
int shares_per_chunk(const Launch& launch) {
  const ProgramKey& key = launch.program->key();
  const bool all_receive =
      key.collective == Collective::AllReduce || key.collective == Collective::Broadcast;
  const bool saves_traffic =
      all_receive && key.size > 2 && longest_message(launch) * key.size > kMaxOneRoundBytes;
  return saves_traffic ? key.size / launch.chunks_per_group() : 0;
}

/// One rank's part of a launch.
class Rounds {
 public:
  Rounds(const Launch& launch, Membership membership, const Network& network)
      : launch_(launch),
        network_(network),
        processes_(membership.size),
        group_(launch.groups.group_of(membership.rank)),
        rank_(launch.groups.rank_of(membership.rank)) {}

  void run() const {
    const ProgramKey& key = launch_.program->key();
    const std::int64_t longest = std::ranges::max(launch_.chunks, {}, &Chunk::count).count;
    const int shares = shares_per_chunk(launch_);
    const std::int64_t length =
        kRoundBytes / element_size(launch_.dtype) / key.size * std::max(shares, 1);

    for (std::int64_t piece = 0; piece * length < longest; ++piece) {
      std::vector<Move> first;
      std::vector<Move> second;
      for (int index = 0; index < launch_.chunks_per_group(); ++index) {
        const Chunk& chunk = launch_.chunks_of(group_)[index];
        const Move whole{contributors(key, index),
                         receivers(key, index),
                         chunk.input,
                         chunk.output,
                         slice_of(chunk.count, length, piece),
                         launch_.program->flows()[index]};
        if (shares == 0) keep(first, whole);
        for (int share = 0; share < shares; ++share) {
          const auto owner = static_cast<std::int16_t>(index * shares + share);
          const Range part = chunk_of(whole.elements.size(), shares, share);
          const Range elements{whole.elements.begin + part.begin, whole.elements.begin + part.end};
          const Range only{owner, owner + 1};
          keep(first, {whole.senders, only, whole.from, whole.to, elements, whole.flow});
          keep(second, {only, whole.receivers, whole.to, whole.to, elements, {.first = owner}});
        }
      }
      run_round(first, input());
      if (shares > 0) run_round(second, output());
    }
  }

 private:
  std::byte* input() const { return launch_.input(group_, rank_); }
  std::byte* output() const { return launch_.output(group_, rank_); }

  /// The root of a broadcast in place sends itself nothing, and writes nothing: its tensor may be
  /// read-only. The others cannot know that, so what they send to it is dropped.
  bool is_root_in_place() const {
    const ProgramKey& key = launch_.program->key();
    return key.collective == Collective::Broadcast && key.sender == rank_ && input() == output();
  }

  void keep(std::vector<Move>& moves, const Move& move) const {
    if (move.senders.contains(rank_) || move.receivers.contains(rank_)) moves.push_back(move);
  }

  /// A message holds the moves between its two ranks, in order.
  void run_round(const std::vector<Move>& moves, std::byte* source) const {
    const int size = launch_.groups.size;
    const std::int64_t element_bytes = element_size(launch_.dtype);
    Batch pack{launch_.dtype, launch_.op, {source}, nullptr};
    Batch unpack{launch_.dtype, launch_.op, {}, output()};
    Words sent(processes_);
    Words received(processes_);
    const auto process_of = [&](std::int64_t rank) {
      return launch_.groups.device(group_, static_cast<int>(rank));
    };

    Run from;
    Run to;
    std::int64_t packed = 0;
    for (int peer = 0; peer < size; ++peer) {
      for (const Move& move : moves) {
        if (!move.senders.contains(rank_) || !move.receivers.contains(peer)) continue;
        if (peer == rank_ && is_root_in_place()) continue;
        pack.pack(move.from, move.elements, packed);
        from.extend(move.from, move.elements);
        packed += move.elements.size();
        sent[process_of(peer)] += move.elements.size() * element_bytes;
      }
    }
    for (const Move& move : moves) {
      if (!move.receivers.contains(rank_)) continue;
      if (move.senders.contains(rank_) && is_root_in_place()) continue;
      // All ranks contribute to all of a reduction's chunks, so those lie alike in every message.
      const std::int64_t offset = received[process_of(move.senders.begin)] / element_bytes;
      if (!is_root_in_place()) unpack.unpack(offset, move.flow, move.to, move.elements);
      move.senders.size() > 1 || is_root_in_place() ? to.give_up()
                                                    : to.extend(move.to, move.elements);
      for (auto peer = move.senders.begin; peer < move.senders.end; ++peer) {
        received[process_of(peer)] += move.elements.size() * element_bytes;
      }
    }

    const auto write = [&](std::byte* buffer) {
      pack.output = buffer;
      compute(pack);
    };
    const auto read = [&](std::byte* buffer) {
      for (int peer = 0; peer < size; buffer += received[process_of(peer++)]) {
        unpack.inputs.push_back(buffer);
      }
      compute(unpack);
    };
    const auto in_place = [&](const Run& run, std::byte* tensor) {
      return launch_.gpu ? nullptr : run.in(tensor, launch_.dtype);
    };
    network_(launch_.gpu, {sent, in_place(from, source), write},
             {received, in_place(to, output()), read});
  }

  void compute(const Batch& batch) const {
    launch_.gpu ? cuda::run(batch, *launch_.gpu, launch_.streams.front()) : cpu::run(batch);
  }

  const Launch& launch_;
  const Network& network_;
  int processes_;
  int group_;
  int rank_;
};

}  // namespace

void run_rounds(const Launch& launch, Membership membership, const Network& network) {
  Rounds(launch, membership, network).run();
}

std::int64_t longest_message(const Launch& launch) {
  const bool takes_all_chunks = launch.program->key().collective == Collective::AllReduce;
  return std::ranges::max(launch.chunks, {}, &Chunk::count).count * element_size(launch.dtype) *
         (takes_all_chunks ? launch.chunks_per_group() : 1);
}

}  // namespace ttnn_ccl
