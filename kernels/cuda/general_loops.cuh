// The loops for any dtype, operator, number of sources and alignment. A thread takes one pack at a
// time, or less. They are out of line, so that a kernel has each of them once.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/transfer.cuh"

namespace ttnn_ccl::kernels::cuda {

/// Bytes [begin, end) of a piece, whose rows are aligned to `alignment`.
struct Bytes {
  int begin;
  int end;
  int alignment;
};

/// Calls `access(at, bytes)` for this thread's share. Only the last few bytes take narrower
/// accesses than the alignment allows.
template <class Access>
__device__ __forceinline__ void for_each_access(const Transfer& transfer, Bytes range,
                                                const Access& access) {
#pragma unroll 1
  for (int begin = range.begin; begin < range.end;) {
    const int left = range.end - begin;
    const int bytes = left >= range.alignment ? range.alignment : left & -left;
    const int end = begin + (left & -bytes);
#pragma unroll 1
    for (int at = begin + transfer.thread * bytes; at < end; at += transfer.threads * bytes) {
      access(at, bytes);
    }
    begin = end;
  }
}

/// A function from a source's number to its `bytes` at `at`.
__device__ __forceinline__ auto sources_at(const Transfer& transfer, int at, int bytes) {
  return [&transfer, at, bytes, in_input = locate(transfer.input, transfer.begin + at)](int i) {
    return load_raw(transfer.address(transfer.operands[i], at, in_input), bytes);
  };
}

__device__ __forceinline__ void store_result(const Transfer& transfer, int at, int bytes, Raw raw) {
  const std::int64_t in_output = locate(transfer.output, transfer.begin + at);
#pragma unroll 1
  for (int i = 0; i < transfer.destinations; ++i) {
    store_raw(transfer.address(transfer.destination(i), at, in_output), raw, bytes);
  }
}

static __device__ __noinline__ void copy_bytes(const Transfer transfer, Bytes range) {
  for_each_access(transfer, range, [&](int at, int bytes) {
    store_result(transfer, at, bytes, sources_at(transfer, at, bytes)(0));
  });
}

/// Up to three sources in a narrow format, for which the tree is a chain. On a ring or a line, any
/// operand may be a float32 partial result.
template <class Format>
__device__ __forceinline__ void reduce_hop(const Transfer& transfer, int at, int bytes,
                                           Reduction reduction) {
  constexpr int kRaws = sizeof(WidePack<Format>) / sizeof(Raw);
  const int wide_bytes = min(bytes * kRaws, kPackBytes);
  const auto each_part = [&](const Operand& partial, const auto& use) {
    const int in_packs = at % kPackBytes * kRaws;
    const int first =
        in_packs / kPackBytes * transfer.slot_bytes + (at & -kPackBytes) + in_packs % kPackBytes;
    TTNN_UNROLL
    for (int k = 0; k < kRaws; ++k) {
      if (k * kPackBytes >= bytes * kRaws) break;
      use(k, transfer.address(partial, first + k * transfer.slot_bytes, 0));
    }
  };
  const auto load = sources_at(transfer, at, bytes);
  WidePack<Format> value;
#pragma unroll 1
  for (int i = 0; i < transfer.sources; ++i) {
    WidePack<Format> next;
    if (transfer.operands[i].is_partial()) {
      Pack<Raw, kRaws> raws{};
      each_part(transfer.operands[i],
                [&](int k, std::byte* part) { raws.at[k] = load_raw(part, wide_bytes); });
      next = bits_as<WidePack<Format>>(raws);
    } else {
      next = widen<Format>(load(i));
    }
    visit_operator<Format>(reduction.op, [&](auto op) {
      value = i == 0 ? next : combine<decltype(op)::value>(value, next);
    });
  }
  if (!transfer.destination(0).is_partial()) {
    return store_result(transfer, at, bytes, narrow<Format>(divide(value, reduction.divisor)));
  }
  const auto raws = bits_as<Pack<Raw, kRaws>>(value);
#pragma unroll 1
  for (int i = 0; i < transfer.destinations; ++i) {
    each_part(transfer.destination(i),
              [&](int k, std::byte* part) { store_raw(part, raws.at[k], wide_bytes); });
  }
}

template <class Format, bool kOnlySums>
__device__ __noinline__ void reduce_bytes(const Transfer transfer, Bytes range,
                                          Reduction reduction) {
  if constexpr (kOnlySums) reduction.op = ReduceType::Sum;
  for_each_access(transfer, range, [&](int at, int bytes) {
    if constexpr (kIsNarrow<Format>) {
      if (transfer.sources <= 3) return reduce_hop<Format>(transfer, at, bytes, reduction);
    }
    const Flow tree{.sources = static_cast<std::int16_t>(transfer.sources)};
    store_result(transfer, at, bytes,
                 reduce_sources<Format>(reduction, tree, sources_at(transfer, at, bytes)));
  });
}

}  // namespace ttnn_ccl::kernels::cuda
