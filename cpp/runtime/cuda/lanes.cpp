#include "runtime/cuda/lanes.hpp"

#include <algorithm>
#include <array>

#include "runtime/cuda/geometry.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::kPackBytes;
using kernels::cuda::Schedule;

// Less than this for a lane to move is not worth another block.
constexpr std::int64_t kMinPieceBytes = 2048;

// Up to this, starting early gains a zero-copy call more than twice the lanes would.
constexpr std::int64_t kShortPieceBytes = 16 << 10;

/// Sets the longest piece that the workspace has room for, and the size of a slot.
void fit_pieces(const Launch& launch, Schedule& schedule) {
  const VerifiedProgram& program = *launch.program;
  const int slots = program.program().slots + program.partial_slots() * (schedule.widening - 1);
  const int room = schedule.one_shot ? kernels::cuda::kOneShotBytes / launch.groups.size
                                     : std::min(schedule.slot_set_bytes / std::max(slots, 1),
                                                kernels::cuda::kMaxPieceBytes);
  const int alignment = room >= 512 ? 512 : kPackBytes;  // What a warp moves at once.
  schedule.slot_bytes = schedule.piece_bytes = room / alignment * alignment;
}

/// Whether the loops for whole packs, which count them in 32 bits, can step from row to row.
bool has_countable_packs(const Chunk& bytes) {
  return std::ranges::all_of(std::array{bytes.input, bytes.output}, [&](const Window& window) {
    return window.run >= bytes.count ||
           bytes.count / window.run * window.stride / kPackBytes <= UINT32_MAX;
  });
}

Schedule schedule_for(const Launch& launch, const Setting& setting) {
  Schedule schedule{};
  schedule.groups = launch.groups;
  schedule.reduction = kernels::make_reduction(launch.dtype, launch.op, launch.groups.size);
  schedule.one_shot = launch.program->key().algorithm == Algorithm::OneShot;
  schedule.zero_copy = launch.program->key().zero_copy;
  schedule.several_launches = setting.several_launches;
  schedule.chunks_per_group = launch.chunks_per_group();
  schedule.access_bytes = kPackBytes;
  schedule.widening = accumulator_size(launch.dtype) / element_size(launch.dtype);
  schedule.slot_set_bytes = setting.workspace.slot_set_bytes();
  schedule.max_lanes = setting.workspace.max_lanes();
  schedule.patience = setting.patience;
  schedule.exchange = setting.exchange;
  fit_pieces(launch, schedule);
  return schedule;
}

template <class Call>
void start(const Launch& launch, const Setting& setting, Call& call, int lanes) {
  // All set-up comes first: it may wait for a GPU on which a peer would be spinning.
  Workspace& workspace = setting.workspace;
  for (const int gpu : workspace.gpus()) workspace.program(gpu, *launch.program);
  const auto& memory = workspace.lanes(launch.groups);
  for (int group = 0; group < launch.groups.count; ++group) {
    for (int rank = 0; rank < launch.groups.size; ++rank) {
      call.members[group * launch.groups.size + rank] = {launch.input(group, rank),
                                                         launch.output(group, rank),
                                                         memory[launch.groups.device(group, rank)]};
    }
  }
  setting.for_each_launch([&](int gpu, int first_device, kernels::cuda::Grid grid) {
    call.schedule.program = workspace.program(gpu, *launch.program);
    call.schedule.first_device = first_device;
    grid.lanes = lanes;
    check(kernels::cuda::launch(call, grid), "launching a collective");
  });
}

template <int kCapacity>
void run_collective(const Launch& launch, const Setting& setting, Range chunks) {
  kernels::cuda::ConcurrentCall<kCapacity> call;
  Schedule& schedule = call.schedule = schedule_for(launch, setting);
  schedule.exchange.is_posted |= chunks.begin > 0;
  const std::int64_t addresses = address_bits(launch);
  std::int64_t longest = 0;
  call.batch = chunks;
  for (std::int64_t i = 0; i < chunks.size(); ++i) {
    call.chunks[i] = in_bytes(launch.chunks[chunks.begin + i], launch.dtype);
    const int widest = has_countable_packs(call.chunks[i]) ? kPackBytes : kPackBytes / 2;
    schedule.access_bytes =
        std::min({schedule.access_bytes, widest, access_bytes(call.chunks[i], addresses)});
    longest = std::max(longest, call.chunks[i].count);
  }
  if (longest == 0 && schedule.exchange.ranks == 0) return;

  const Workspace& workspace = setting.workspace;
  std::int64_t wanted = longest / std::min<std::int64_t>(kMinPieceBytes, schedule.piece_bytes);
  if (schedule.zero_copy && longest <= workspace.overlapping_lanes() * kShortPieceBytes) {
    wanted = std::min<std::int64_t>(wanted, workspace.overlapping_lanes());
  }
  const auto lanes = static_cast<int>(std::min<std::int64_t>(
      std::max<std::int64_t>(wanted, launch.program->key().lanes), workspace.plain_lanes()));
  schedule.piece_bytes = static_cast<int>(
      std::min<std::int64_t>(schedule.piece_bytes, round_up(ceil_div(longest, lanes), 512)));
  start(launch, setting, call, lanes);
}

template <int kCapacity>
void run_fused(const Launch& launch, const Setting& setting, const Fusion& fusion,
               std::int64_t rows) {
  kernels::cuda::ConcurrentFusedCall<kCapacity> call;
  Schedule& schedule = call.schedule = schedule_for(launch, setting);
  call.fusion = fusion;
  call.aligned = has_aligned_rows(launch);
  if (!call.aligned) schedule.access_bytes = element_size(launch.dtype);
  std::ranges::copy(launch.epilogues, call.devices);

  const std::int64_t row_bytes = launch.epilogues.front().width * element_size(launch.dtype);
  const std::int64_t round_bytes = std::int64_t{schedule.piece_bytes} * schedule.chunks_per_group;
  // The epilogue is more work than the sum, and so is worth more blocks than a plain call has. A
  // block takes two rows, or a one-shot round, in about the least time that a call takes.
  const Workspace& workspace = setting.workspace;
  const std::int64_t needed =
      schedule.one_shot ? rows * ceil_div(row_bytes, round_bytes) : ceil_div(rows, 2);
  const int max_lanes = needed <= workspace.overlapping_lanes() ? workspace.overlapping_lanes()
                                                                : workspace.max_lanes();
  const std::int64_t least_part = schedule.one_shot ? kMinPieceBytes / 2 : kMinPieceBytes;
  const std::int64_t parts = ceil_div(row_bytes, std::min(least_part, round_bytes));
  call.lanes_per_row = static_cast<int>(std::clamp<std::int64_t>(max_lanes / rows, 1, parts));
  const std::int64_t batch_bytes =
      std::min<std::int64_t>(round_bytes, kernels::cuda::kMaxBatchBytes);
  call.batch_rows = std::clamp<std::int64_t>(batch_bytes / row_bytes, 1, ceil_div(rows, max_lanes));
  const std::int64_t batches = std::min<std::int64_t>(ceil_div(rows, call.batch_rows), max_lanes);
  start(launch, setting, call, static_cast<int>(batches) * call.lanes_per_row);
}

}  // namespace

void run_on_lanes(const Launch& launch, const Setting& setting) {
  const std::size_t entries = setting.workspace.is_crowded()
                                  ? kMaxDevices
                                  : std::max(launch.inputs.size(), launch.chunks.size());
  std::int64_t rows = 0;
  for (const Epilogue& device : launch.epilogues) rows = std::max(rows, device.rows);
  with_capacity(entries, [&](auto capacity) {
    if (launch.fusion && rows > 0)
      return run_fused<capacity>(launch, setting, *launch.fusion, rows);
    const std::int64_t chunks = std::ssize(launch.chunks);
    for (std::int64_t batch = 0; batch * capacity < chunks; ++batch) {
      run_collective<capacity>(launch, setting, slice_of(chunks, capacity, batch));
    }
  });
}

}  // namespace ttnn_ccl::cuda
