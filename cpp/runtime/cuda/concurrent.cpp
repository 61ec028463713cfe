// Concurrent execution on one GPU or several: cuts a launch into pieces for the lanes.
#include "kernels/cuda/concurrent.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <set>

#include "core/error.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/geometry.hpp"
#include "runtime/cuda/launcher.hpp"
#include "runtime/cuda/peers.hpp"
#include "runtime/cuda/workspace.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::kPackBytes;
using kernels::cuda::Schedule;

// Less than this for a lane to move is not worth another block.
constexpr std::int64_t kMinPieceBytes = 2048;

// What a lane sums of a zero-copy fused all-reduce before it finishes those rows. With less, the
// waits show. With more, the sums leave L2 before they are read.
constexpr std::int64_t kFusedBatchBytes = std::int64_t{256} << 10;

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

class ConcurrentTransport final : public Transport {
 public:
  ConcurrentTransport(const std::vector<int>& gpus, int devices, std::chrono::milliseconds timeout)
      : gpus_(gpus.begin(), gpus.end()),
        several_launches_(gpus.size() > 1),
        timeout_(timeout),
        workspace_(several_launches_ ? gpus : std::vector(devices, gpus.front())),
        launcher_(gpus, devices) {}

  /// `peers` keeps the time, and says who was late, so the kernels' own limit is only a backstop.
  explicit ConcurrentTransport(Peers& peers)
      : gpus_{peers.gpu()},
        several_launches_(true),
        first_device_(peers.options().rank),
        is_one_of_several_processes_(true),
        timeout_(
            std::max<std::chrono::milliseconds>(peers.options().timeout, std::chrono::hours(1)) +
            std::chrono::seconds(10)),
        workspace_({peers.gpu()}, &peers),
        launcher_({peers.gpu()}, 1) {}

  void poison(const std::string& /*reason*/) override {
    std::atomic_ref(workspace_.status()->failed).store(1);
  }

  bool takes_zero_copy(const Launch& launch) const override {
    if (is_one_of_several_processes_) return false;
    return !several_launches_ || (std::ranges::all_of(launch.inputs, peers_can_access) &&
                                  std::ranges::all_of(launch.outputs, peers_can_access));
  }

  void run(const Launch& launch) override {
    const std::scoped_lock lock(mutex_);
    raise_failure();
    const std::size_t entries = workspace_.is_crowded()
                                    ? kMaxDevices
                                    : std::max(launch.inputs.size(), launch.chunks.size());
    with_capacity(entries, [&](auto capacity) {
      if (launch.fusion) return run_fused<capacity>(launch, *launch.fusion);
      const std::int64_t chunks = std::ssize(launch.chunks);
      for (std::int64_t batch = 0; batch * capacity < chunks; ++batch) {
        run_collective<capacity>(launch, slice_of(chunks, capacity, batch));
      }
    });
  }

  void synchronize() override {
    // Under compute-sanitizer a wait holds back all launches, so it must not begin between those of
    // another thread's collective.
    std::unique_lock lock(mutex_, std::defer_lock);
    if (several_launches_ && !is_one_of_several_processes_) lock.lock();
    for (const int gpu : gpus_) cuda::synchronize(gpu);
    if (!lock.owns_lock()) lock.lock();
    raise_failure();
  }

 private:
  template <int kCapacity>
  void run_collective(const Launch& launch, Range chunks) {
    kernels::cuda::ConcurrentCall<kCapacity> call;
    Schedule& schedule = call.schedule = schedule_for(launch);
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
    if (longest == 0) return;

    const std::int64_t wanted = std::max<std::int64_t>(
        launch.program->key().lanes,
        longest / std::min<std::int64_t>(kMinPieceBytes, schedule.piece_bytes));
    const auto lanes = static_cast<int>(std::min<std::int64_t>(wanted, workspace_.staging_lanes()));
    schedule.piece_bytes = static_cast<int>(
        std::min<std::int64_t>(schedule.piece_bytes, round_up(ceil_div(longest, lanes), 512)));
    start(launch, call, lanes);
  }

  template <int kCapacity>
  void run_fused(const Launch& launch, const Fusion& fusion) {
    kernels::cuda::ConcurrentFusedCall<kCapacity> call;
    Schedule& schedule = call.schedule = schedule_for(launch);
    call.fusion = fusion;
    call.aligned = has_aligned_rows(launch);
    if (!call.aligned) schedule.access_bytes = element_size(launch.dtype);
    std::ranges::copy(launch.epilogues, call.devices);

    const std::int64_t rows = std::ranges::max(launch.epilogues, {}, &Epilogue::rows).rows;
    if (rows == 0) return;
    const std::int64_t row_bytes = launch.epilogues.front().width * element_size(launch.dtype);
    const std::int64_t round_bytes = std::int64_t{schedule.piece_bytes} * schedule.chunks_per_group;
    // The epilogue is more work than the sum, and so is worth more blocks.
    const int max_lanes = schedule.zero_copy ? workspace_.max_lanes() : workspace_.staging_lanes();
    const std::int64_t parts = ceil_div(row_bytes, std::min(kMinPieceBytes, round_bytes));
    call.lanes_per_row = static_cast<int>(std::clamp<std::int64_t>(max_lanes / rows, 1, parts));
    call.batch_rows =
        std::clamp<std::int64_t>((schedule.zero_copy ? kFusedBatchBytes : round_bytes) / row_bytes,
                                 1, ceil_div(rows, max_lanes));
    const std::int64_t batches = std::min<std::int64_t>(ceil_div(rows, call.batch_rows), max_lanes);
    start(launch, call, static_cast<int>(batches) * call.lanes_per_row);
  }

  Schedule schedule_for(const Launch& launch) const {
    Schedule schedule{};
    schedule.groups = launch.groups;
    schedule.reduction = kernels::make_reduction(launch.dtype, launch.op, launch.groups.size);
    schedule.one_shot = launch.program->key().algorithm == Algorithm::OneShot;
    schedule.zero_copy = launch.program->key().zero_copy;
    schedule.several_launches = several_launches_;
    schedule.chunks_per_group = launch.chunks_per_group();
    schedule.access_bytes = kPackBytes;
    schedule.widening = accumulator_size(launch.dtype) / element_size(launch.dtype);
    schedule.slot_set_bytes = workspace_.slot_set_bytes();
    schedule.max_lanes = workspace_.max_lanes();
    schedule.timeout_ns = std::chrono::nanoseconds(timeout_).count();
    schedule.status = workspace_.status();
    fit_pieces(launch, schedule);
    return schedule;
  }

  template <class Call>
  void start(const Launch& launch, Call& call, int lanes) {
    // All set-up comes first: it may wait for a GPU on which a peer would be spinning.
    for (const int gpu : gpus_) workspace_.program(gpu, *launch.program);
    const auto& memory = workspace_.lanes(launch.groups.axes);
    for (int group = 0; group < launch.groups.count; ++group) {
      for (int rank = 0; rank < launch.groups.size; ++rank) {
        call.members[group * launch.groups.size + rank] = {
            launch.input(group, rank), launch.output(group, rank),
            memory[launch.groups.device(group, rank)]};
      }
    }
    launcher_.launch(launch.streams, [&](int gpu, int first_device, kernels::cuda::Grid grid) {
      call.schedule.program = workspace_.program(gpu, *launch.program);
      call.schedule.first_device = first_device_ + first_device;
      grid.lanes = lanes;
      check(kernels::cuda::launch(call, grid), "launching a collective");
    });
  }

  /// Kernels cannot throw, so the next call does it for them, and leaves the mesh usable.
  void raise_failure() {
    const volatile kernels::cuda::Status& status = *workspace_.status();
    if (status.failed == 0) return;
    for (const int gpu : gpus_) cuda::synchronize(gpu);
    int late = 0;
    while (late < kMaxDevices - 1 && status.awaited[late] == 0) ++late;
    for (int hops = 0; hops < kMaxDevices && status.awaited[late] != 0; ++hops) {
      late = status.awaited[late] - 1;
    }
    if (!is_one_of_several_processes_) workspace_.reset();
    fail<CommunicationError>(
        "device ", late, " did not answer within ", timeout_.count(),
        " ms; the results of that collective and of those queued after it are undefined");
  }

  std::set<int> gpus_;
  bool several_launches_;
  int first_device_ = 0;
  bool is_one_of_several_processes_ = false;
  std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  Workspace workspace_;
  Launcher launcher_;
};

}  // namespace

std::unique_ptr<Transport> make_concurrent_transport(Peers& peers) {
  return std::make_unique<ConcurrentTransport>(peers);
}

std::unique_ptr<Transport> make_concurrent_transport(const std::vector<int>& gpus, int devices,
                                                     std::chrono::milliseconds timeout) {
  return std::make_unique<ConcurrentTransport>(gpus, devices, timeout);
}

}  // namespace ttnn_ccl::cuda
