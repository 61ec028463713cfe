// Gathers and direct scatters on an inner dim, where the devices' parts take turns in each row of
// the whole tensor. Nearly all traffic is on the side of the wholes, so a block takes a tile of
// those, in full packs. Only the parts are accessed in pieces, which pass through shared memory.
// Unaligned parts of dim 0 are the case of one row.
#include <algorithm>

#include "kernels/common/epilogue.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiled.hpp"

namespace ttnn_ccl::kernels::cuda {
namespace {

struct InterleavedCall {
  std::int64_t whole_bytes;
  unsigned run;  ///< The bytes of a part in one row.
  unsigned group_size;
  unsigned group_count;
  unsigned receivers_per_pass;
  struct {
    unsigned rows, ranks, columns;
  } step;  ///< From one of a thread's pieces to the next.
  std::byte* parts[kSmallMesh];
  std::byte* wholes[kSmallMesh];
};

/// The pieces of a block's tile that one thread moves. Neighbouring threads have neighbouring ones.
template <class Piece>
struct Pieces {
  static constexpr int kCount = kPackBytes / sizeof(Piece);

  /// `parts` are those of the group, and the tile starts at byte `begin` of the whole.
  __device__ Pieces(const InterleavedCall& call, std::byte* const* parts, std::int64_t begin) {
    const std::int64_t first = begin + slot(0) * sizeof(Piece);
    const std::int64_t turn = quotient(first, call.run);
    const std::int64_t row = quotient(turn, call.group_size);
    auto column = static_cast<unsigned>(first - turn * call.run);
    auto rank = static_cast<unsigned>(turn - row * call.group_size);
    std::int64_t row_start = row * call.run;
    TTNN_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const bool inside = begin + slot(i) * sizeof(Piece) < call.whole_bytes;
      at[i] = inside ? reinterpret_cast<Piece*>(parts[rank] + row_start + column) : nullptr;
      // A sum with carries, as a division for each piece would cost more than moving it.
      column += call.step.columns;
      rank += call.step.ranks;
      row_start += call.step.rows * call.run;
      if (column >= call.run) column -= call.run, ++rank;
      if (rank >= call.group_size) rank -= call.group_size, row_start += call.run;
    }
  }

  static __device__ unsigned slot(int i) { return i * kTileThreads + threadIdx.x; }

  /// A thread's one piece is its own pack, or else it needs the others'.
  static __device__ void synchronize() {
    if constexpr (kCount > 1) __syncthreads();
  }

  Piece* at[kCount];  ///< Null past the end.
};

template <class Piece>
__global__ void __launch_bounds__(kTileThreads)
    gather_rows(const __grid_constant__ InterleavedCall call) {
  __shared__ Raw tile[kTileThreads];
  const unsigned first_device = blockIdx.z % call.group_count * call.group_size;
  const auto begin =
      std::int64_t{blockIdx.z / call.group_count * kSlabTiles + blockIdx.x} * kTileBytes;
  const std::int64_t at = begin + threadIdx.x * kPackBytes;
  const Pieces<Piece> pieces(call, call.parts + first_device, begin);
  const unsigned first = blockIdx.y * call.receivers_per_pass;
  const unsigned end = min(first + call.receivers_per_pass, call.group_size);
  await_previous_kernel();

  Piece loaded[pieces.kCount];
  TTNN_UNROLL
  for (int i = 0; i < pieces.kCount; ++i) loaded[i] = pieces.at[i] ? *pieces.at[i] : Piece{};
  TTNN_UNROLL
  for (int i = 0; i < pieces.kCount; ++i)
    reinterpret_cast<Piece*>(tile)[pieces.slot(i)] = loaded[i];
  pieces.synchronize();
  if (at >= call.whole_bytes) return;
  const Raw raw = tile[threadIdx.x];
#pragma unroll 2
  for (unsigned i = first; i < end; ++i) {
    __stcs(reinterpret_cast<Raw*>(call.wholes[first_device + i] + at), raw);
  }
}

template <class Format, class Piece>
__global__ void __launch_bounds__(kTileThreads, 4)
    scatter_rows(const __grid_constant__ InterleavedCall call) {
  __shared__ Raw tile[kTileThreads];
  const std::int64_t begin = std::int64_t{blockIdx.x} * kTileBytes;
  const std::int64_t at = begin + threadIdx.x * kPackBytes;
  std::byte* const* const wholes = call.wholes + blockIdx.y * call.group_size;
  std::byte* const* const parts = call.parts + blockIdx.y * call.group_size;
  const auto sum = [&] {
    await_previous_kernel();
    if (at >= call.whole_bytes) return Raw{};
    return narrow<Format>(reduce_packs<Format, ReduceType::Sum>(
        {.sources = static_cast<std::int16_t>(call.group_size)},
        [&](int i) { return load_raw(wholes[i] + at, kPackBytes); }));
  };

  if constexpr (std::is_same_v<Piece, Raw>) {  // One address can be found during the wait.
    Raw* const place = Pieces<Raw>(call, parts, begin).at[0];
    const Raw raw = sum();
    if (place) *place = raw;
  } else {
    tile[threadIdx.x] = sum();
    const Pieces<Piece> pieces(call, parts, begin);
    pieces.synchronize();
    TTNN_UNROLL
    for (int i = 0; i < pieces.kCount; ++i) {
      if (pieces.at[i]) *pieces.at[i] = reinterpret_cast<const Piece*>(tile)[pieces.slot(i)];
    }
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

template <class Piece>
auto kernel_for(const TiledCall<kSmallMesh>& call) {
  if (gathers(call)) return gather_rows<Piece>;
  return visit_fused_format(call.reduction.dtype,
                            []<class Format>(Format) { return scatter_rows<Format, Piece>; });
}

}  // namespace

bool is_interleaved(const TiledCall<kSmallMesh>& call) {
  const int size = call.group_size;
  const std::int64_t count = call.tasks[0].bytes.count;
  const std::int64_t run = whole_window(call, call.tasks[0]).run;
  if (call.task_count % size != 0 || run > INT32_MAX || count * size % kPackBytes != 0 ||
      ceil_div(count * size, kSlabTiles * kTileBytes) * (call.task_count / size) > kMaxGridHeight) {
    return false;
  }
  for (int i = 0; i < call.task_count; ++i) {
    const TiledTask& task = call.tasks[i];
    const Flow& flow = task.flow;
    const int rank = i % size;
    const bool flows_so = gathers(call) ? flow.first == rank && flow.receivers == size
                                        : flow.first_receiver == rank && flow.receivers == 1 &&
                                              is_plain_sum(call.reduction, flow);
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
  const unsigned step = kTileThreads * bytes;
  rows.step = {step / rows.run / rows.group_size, step / rows.run % rows.group_size,
               step % rows.run};
  // Small pieces cost too much to collect once for each pass.
  rows.receivers_per_pass = bytes == kPackBytes ? kReceiversPerPass : rows.group_size;

  auto kernel = gather_rows<std::uint8_t>;  // No sum has elements that small.
  if (bytes == 2) kernel = kernel_for<std::uint16_t>(call);
  if (bytes == 4) kernel = kernel_for<std::uint32_t>(call);
  if (bytes == kPackBytes) kernel = kernel_for<Raw>(call);
  const std::int64_t tiles = ceil_div(rows.whole_bytes, kTileBytes);
  const dim3 grid = gathers(call) ? dim3(std::min<std::int64_t>(tiles, kSlabTiles),
                                         ceil_div(rows.group_size, rows.receivers_per_pass),
                                         ceil_div(tiles, kSlabTiles) * rows.group_count)
                                  : dim3(tiles, rows.group_count);
  return start(kernel, rows, {.grid = grid, .threads = kTileThreads}, queue);
}

}  // namespace ttnn_ccl::kernels::cuda
