// Gathers and direct scatters on an inner dim, where the devices' parts take turns in each row of
// the whole tensor. Nearly all traffic is on the side of the wholes, so a block takes a tile of
// those, in full packs. Only the parts are accessed in pieces, as wide as their rows' alignment.
// Unaligned parts of dim 0 are the case of one row.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiled.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

// Half of the other kernels' blocks, so that a small call's pieces are spread over more of the GPU.
constexpr int kThreads = kTileThreads / 2;
constexpr int kBytes = kThreads * kPackBytes;
constexpr int kTilesInSlab = kSlabBytes / kBytes;

struct InterleavedCall {
  std::int64_t whole_bytes;
  unsigned run;  ///< The bytes of a part in one row.
  unsigned group_size;
  unsigned group_count;
  unsigned receivers_per_pass;
  std::byte* parts[kSmallMesh];
  std::byte* wholes[kSmallMesh];
};

/// Where a pack of the whole lies in the parts. Unless runs are shorter than it, it has two at
/// most.
struct Place {
  __device__ std::byte* of(unsigned byte) const { return (byte < head_bytes ? head : tail) + byte; }

  std::byte* head;
  std::byte* tail;
  unsigned head_bytes;
};

/// `parts` are those of the group, and `at` is a byte of the whole.
__device__ Place place_of(const InterleavedCall& call, std::byte* const* parts, std::int64_t at) {
  const std::int64_t turn = quotient(at, call.run);
  const std::int64_t row = quotient(turn, call.group_size);
  const auto column = static_cast<unsigned>(at - turn * call.run);
  const auto rank = static_cast<unsigned>(turn - row * call.group_size);
  const unsigned head_bytes = call.run - column;
  std::byte* const next = rank + 1 < call.group_size ? parts[rank + 1] : parts[0] + call.run;
  return {parts[rank] + row * call.run + column, next + row * call.run - head_bytes, head_bytes};
}

/// The place of a thread's own pack, found while the previous kernel is still running.
__device__ Place place_early(const InterleavedCall& call, std::byte* const* parts,
                             std::int64_t at) {
  const Place place = place_of(call, parts, at);
  asm volatile("" ::"l"(place.head), "l"(place.tail));  // Or it would be put off until its use.
  return place;
}

template <class Piece>
constexpr int kPieces = kPackBytes / sizeof(Piece);

template <class Piece>
__global__ void __launch_bounds__(kThreads)
    gather_rows(const __grid_constant__ InterleavedCall call) {
  const unsigned first_device = blockIdx.z % call.group_count * call.group_size;
  const std::int64_t tile = blockIdx.z / call.group_count * kTilesInSlab + blockIdx.x;
  const std::int64_t at = tile * kBytes + threadIdx.x * kPackBytes;
  if (at >= call.whole_bytes) return;
  std::byte* const* const parts = call.parts + first_device;
  const Place place = place_early(call, parts, at);
  const unsigned first = blockIdx.y * call.receivers_per_pass;
  const unsigned end = min(first + call.receivers_per_pass, call.group_size);
  await_previous_kernel();

  const auto collect = [](const auto& address_of) {
    Pack<Piece, kPieces<Piece>> pieces;
    TTNN_UNROLL
    for (int i = 0; i < kPieces<Piece>; ++i) {
      pieces.at[i] = *reinterpret_cast<const Piece*>(address_of(i * sizeof(Piece)));
    }
    return bits_as<Raw>(pieces);
  };
  const Raw raw =
      kPieces<Piece> == 1 || call.run >= kPackBytes
          ? collect([&](unsigned byte) { return place.of(byte); })
          : collect([&](unsigned byte) { return place_of(call, parts, at + byte).head; });
#pragma unroll 2
  for (unsigned i = first; i < end; ++i) {
    __stcs(reinterpret_cast<Raw*>(call.wholes[first_device + i] + at), raw);
  }
}

template <class Format, class Piece>
__global__ void __launch_bounds__(kThreads, 8)
    scatter_rows(const __grid_constant__ InterleavedCall call) {
  const std::int64_t begin = std::int64_t{blockIdx.x} * kBytes;
  const std::int64_t at = begin + threadIdx.x * kPackBytes;
  std::byte* const* const wholes = call.wholes + blockIdx.y * call.group_size;
  std::byte* const* const parts = call.parts + blockIdx.y * call.group_size;
  const Place place = place_early(call, parts, at);
  const auto sum = [&] {
    await_previous_kernel();
    if (at >= call.whole_bytes) return Raw{};
    return narrow<Format>(reduce_packs<Format, ReduceType::Sum>(
        {.sources = static_cast<std::int16_t>(call.group_size)},
        [&](int i) { return load_raw(wholes[i] + at, kPackBytes); }));
  };

  if constexpr (kPieces<Piece> == 1) {
    const Raw raw = sum();
    if (at < call.whole_bytes) *reinterpret_cast<Raw*>(place.head) = raw;
  } else {
    // A warp deals its sums out again, so that neighbouring threads store neighbouring pieces.
    __shared__ Place places[kThreads];
    __shared__ Raw sums[kThreads];
    places[threadIdx.x] = place;
    sums[threadIdx.x] = sum();
    __syncwarp();
    const unsigned lane = threadIdx.x % kWarpThreads;
    const auto deal = [&](const auto& address_of) {
      TTNN_UNROLL
      for (int i = 0; i < kPieces<Piece>; ++i) {
        const unsigned piece = (threadIdx.x - lane) * kPieces<Piece> + i * kWarpThreads + lane;
        const unsigned byte = piece * sizeof(Piece);
        if (begin + byte >= call.whole_bytes) continue;
        *reinterpret_cast<Piece*>(address_of(byte)) = reinterpret_cast<const Piece*>(sums)[piece];
      }
    };
    call.run >= kPackBytes
        ? deal([&](unsigned byte) { return places[byte / kPackBytes].of(byte % kPackBytes); })
        : deal([&](unsigned byte) { return place_of(call, parts, begin + byte).head; });
  }
}

bool gathers(const TiledCall<kSmallMesh>& call) { return call.tasks[0].flow.sources == 1; }

const Window& whole_window(const TiledCall<kSmallMesh>& call, const TiledTask& task) {
  return gathers(call) ? task.bytes.output : task.bytes.input;
}

int piece_bytes(const TiledCall<kSmallMesh>& call) {
  int bytes = kPackBytes;
  for (int i = 0; i < call.task_count; ++i)
    bytes = std::min<int>(bytes, call.tasks[i].access_bytes);
  return bytes == 8 ? 4 : bytes;  // One kernel less to compile.
}

/// Each pass collects the pieces again. One is enough for a single slab, unless it would leave most
/// of the GPU idle.
unsigned receivers_per_pass(unsigned group_size, std::int64_t tiles) {
  if (tiles <= 16) return 2;
  return tiles <= 32 || tiles > kTilesInSlab ? 4 : group_size;
}

template <class Piece>
auto kernel_for(const TiledCall<kSmallMesh>& call) {
  if (gathers(call)) return gather_rows<Piece>;
  return visit_float_format(call.reduction.dtype,
                            []<class Format>(Format) { return scatter_rows<Format, Piece>; });
}

}  // namespace

bool is_interleaved(const TiledCall<kSmallMesh>& call) {
  const int size = call.group_size;
  const std::int64_t count = call.tasks[0].bytes.count;
  const std::int64_t run = whole_window(call, call.tasks[0]).run;
  if (call.task_count % size != 0 || run > INT32_MAX || count * size % kPackBytes != 0 ||
      ceil_div(count * size, kSlabBytes) * (call.task_count / size) > kMaxGridHeight) {
    return false;
  }
  for (int i = 0; i < call.task_count; ++i) {
    const TiledTask& task = call.tasks[i];
    const Flow& flow = task.flow;
    const int rank = i % size;
    const bool flows_so = gathers(call)
                              ? flow.first == rank && flow.receivers == size
                              : flow.first_receiver == rank && flow.receivers == 1 &&
                                    task.access_bytes > 1 && is_plain_sum(call.reduction, flow);
    const Window& part = gathers(call) ? task.bytes.input : task.bytes.output;
    const std::byte* const whole = gathers(call) ? call.outputs[i] : call.inputs[i];
    if (!flows_so || task.first_device != i - rank || task.bytes.count != count ||
        part != Window::dense(0, count) ||
        whole_window(call, task) != Window::rows(rank * run, count / run, run, run * size) ||
        reinterpret_cast<std::uintptr_t>(whole) % kPackBytes != 0) {
      return false;
    }
  }
  return true;
}

cudaError_t launch_interleaved(const TiledCall<kSmallMesh>& call, Queue queue) {
  InterleavedCall rows;
  rows.whole_bytes = call.tasks[0].bytes.count * call.group_size;
  rows.run = whole_window(call, call.tasks[0]).run;
  rows.group_size = call.group_size;
  rows.group_count = call.task_count / call.group_size;
  std::copy_n(gathers(call) ? call.inputs : call.outputs, call.task_count, rows.parts);
  std::copy_n(gathers(call) ? call.outputs : call.inputs, call.task_count, rows.wholes);

  const int bytes = piece_bytes(call);
  const std::int64_t tiles = ceil_div(rows.whole_bytes, kBytes);
  rows.receivers_per_pass = receivers_per_pass(rows.group_size, tiles);

  auto kernel = gather_rows<std::uint8_t>;  // No sum has elements that small.
  if (bytes == 2) kernel = kernel_for<std::uint16_t>(call);
  if (bytes == 4) kernel = kernel_for<std::uint32_t>(call);
  if (bytes == kPackBytes) kernel = kernel_for<Raw>(call);
  const dim3 grid = gathers(call) ? dim3(std::min<std::int64_t>(tiles, kTilesInSlab),
                                         ceil_div(rows.group_size, rows.receivers_per_pass),
                                         ceil_div(tiles, kTilesInSlab) * rows.group_count)
                                  : dim3(tiles, rows.group_count);
  return start(kernel, rows, {.grid = grid, .threads = kThreads}, queue);
}

}  // namespace ttnn_ccl::kernels::cuda
