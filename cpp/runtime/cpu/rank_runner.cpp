#include "runtime/cpu/rank_runner.hpp"

#include <algorithm>
#include <utility>

#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/threads.hpp"
#include "runtime/cpu/transfer.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::kLineBytes;

std::int64_t slot_element_size(const VerifiedProgram& program, DType dtype) {
  return program.uses_partials() ? accumulator_size(dtype) : element_size(dtype);
}

bool is_in_place(const RankCall& call, const Chunk& chunk, const Location& from,
                 const Location& to) {
  return !from.is_slot() && !to.is_slot() &&
         chunk.is_in_place(call.shard(from), call.shard(to), element_size(call.dtype));
}

/// Whether a step writes only a long output whose lines nobody has just read.
bool is_streamed(const RankCall& call, const Chunk& chunk, const Step& step) {
  constexpr std::int64_t kMinStreamedBytes = std::int64_t{4} << 20;
  return chunk.count * element_size(call.dtype) >= kMinStreamedBytes &&
         call.program.key().collective != Collective::AllReduce &&
         std::ranges::none_of(step.destinations, &Location::is_slot);
}

}  // namespace

RankRunner::RankRunner(const Arena& arena, int rank, Check check)
    : arena_(arena),
      rank_(rank),
      check_(std::move(check)),
      rounds_(arena.layout().lanes),
      signals_(rounds_.size() * arena.layout().ranks),
      waits_(signals_.size()) {}

std::int64_t RankRunner::set_bytes_for(const VerifiedProgram& program, DType dtype,
                                       std::int64_t elements) {
  return round_up(elements, kLineBytes) * slot_element_size(program, dtype) *
         std::max(program.program().slots, 1);
}

void RankRunner::run(const Launch& launch, int device, bool spans_mesh) {
  const int group = launch.groups.group_of(device);
  const int rank = launch.groups.rank_of(device);
  const RankCall call{.program = *launch.program,
                      .dtype = launch.dtype,
                      .op = launch.op,
                      .chunks = launch.chunks_of(group),
                      .inputs = launch.of_group(launch.inputs, group),
                      .outputs = launch.of_group(launch.outputs, group),
                      .first_peer = spans_mesh ? launch.groups.device(group, 0) : 0,
                      .peer_stride = spans_mesh ? launch.groups.rank_stride : 1,
                      .steps_done = spans_mesh && launch.program->key().zero_copy ? 2 : 0};
  launch.fusion ? run_fused(call, *launch.fusion, launch.epilogue(group, rank)) : run(call);
}

void RankRunner::run(const RankCall& call) {
  const StrictFloats strict;
  const std::int64_t longest = std::ranges::max(call.chunks, {}, &Chunk::count).count;
  const Arena::Layout& layout = arena_.layout();
  // Without slots to fit, a lane takes all of its share in one round.
  const std::int64_t piece_length =
      call.program.key().zero_copy
          ? round_up(ceil_div(longest, layout.lanes), kLineBytes)
          : layout.set_bytes / set_bytes_for(call.program, call.dtype, kLineBytes) * kLineBytes;
  for (std::int64_t piece = 0; piece * piece_length < longest; ++piece) {
    run_round(call, static_cast<int>(piece % layout.lanes), piece, piece_length);
  }
}

void RankRunner::run_fused(RankCall call, const Fusion& fusion, const Epilogue& epilogue) {
  constexpr std::int64_t kBatchElements = std::int64_t{64} << 10;
  const StrictFloats strict;
  const std::int64_t batch = ceil_div(kBatchElements, epilogue.width);
  std::vector<Chunk> chunks;
  for (std::int64_t index = 0; index * batch < epilogue.rows; ++index) {
    const Range rows = slice_of(epilogue.rows, batch, index);
    chunks.clear();
    cut_flat({rows.begin * epilogue.width, rows.end * epilogue.width},
             chunk_count(call.program.key()), chunks);
    call.chunks = chunks;
    run(call);
    for (auto row = rows.begin; row < rows.end; ++row) {
      active_kernels().finish_row(call.dtype, fusion, epilogue, row, epilogue.z);
    }
  }
}

void RankRunner::run_round(const RankCall& call, int lane, std::int64_t piece,
                           std::int64_t piece_length) {
  const auto in_arena = [&](int rank) { return call.first_peer + rank * call.peer_stride; };
  const std::uint64_t round = call.program.key().size > 1 ? rounds_[lane]++ : 0;
  const std::int64_t slot_bytes = piece_length * slot_element_size(call.program, call.dtype);
  const auto reduction = kernels::make_reduction(call.dtype, call.op, call.program.key().size);
  const auto address = [&](const Location& at) {
    if (!at.is_slot()) return call.shard(at);
    // A core that writes the lines it has just read need not fetch them from its peer first.
    std::byte* const slots =
        call.program.has_swappable_slots()
            ? arena_.slots(in_arena(round % 2 == 0 ? at.rank : 1 - at.rank), lane, 0)
            : arena_.slots(in_arena(at.rank), lane, round);
    return slots + at.slot * slot_bytes;
  };

  const std::span steps(call.program.program().steps[(rank_ - call.first_peer) / call.peer_stride]);
  for (const Step& step : steps.subspan(call.steps_done)) {
    if (step.kind == StepKind::Signal) {
      for (const int peer : step.peers) signal(lane, in_arena(peer));
    } else if (step.kind == StepKind::Wait) {
      for (const int peer : step.peers) wait(lane, in_arena(peer));
    } else {
      const Chunk& chunk = call.chunks[step.chunk];
      const Range elements = slice_of(chunk.count, piece_length, piece);
      if (elements.size() == 0) continue;
      // Up to three sources, the tree is a chain, and the chain kernel can read partial results.
      const auto sources = static_cast<int>(step.sources.size());
      Transfer transfer(active_kernels(), call.dtype,
                        {reduction, sources <= 3 ? Order::Chains : Order::Tree, sources});
      for (const Location& at : step.sources) transfer.add_source(at.buffer, address(at));
      int destinations = 0;
      for (const Location& at : step.destinations) {
        if (sources == 1 && is_in_place(call, chunk, step.sources.front(), at)) continue;
        transfer.add_destination(at.buffer, address(at));
        ++destinations;
      }
      if (destinations > 0) transfer.run(chunk, elements, is_streamed(call, chunk, step));
    }
  }
}

void RankRunner::barrier(std::span<std::uint64_t* const> flags, std::uint64_t value) {
  const int ranks = arena_.layout().ranks;
  arena_.signal(*flags[rank_], rank_, {0, ranks}, value);
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank_ + step) % ranks;
    wait_for(*flags[peer], peer, value);
  }
  // Groups count their rounds apart. Two ranks are one group, whose slots go on taking turns.
  if (ranks > 2) std::ranges::fill(rounds_, 0);
}

void RankRunner::signal(int lane, int peer) {
  arena_.signal(arena_.semaphore(lane, rank_, peer), rank_, {peer, peer + 1},
                ++signals_[lane * arena_.layout().ranks + peer]);
}

void RankRunner::wait(int lane, int peer) {
  wait_for(arena_.semaphore(lane, peer, rank_), peer,
           ++waits_[lane * arena_.layout().ranks + peer]);
}

void RankRunner::wait_for(std::uint64_t& count, int peer, std::uint64_t value) {
  constexpr std::chrono::milliseconds kCheckEvery{50};
  if (arena_.wait(count, peer, rank_, value, kCheckEvery)) return;
  const auto start = std::chrono::steady_clock::now();
  do {
    check_(peer, std::chrono::steady_clock::now() - start);
  } while (!arena_.wait(count, peer, rank_, value, kCheckEvery));
}

}  // namespace ttnn_ccl::cpu
