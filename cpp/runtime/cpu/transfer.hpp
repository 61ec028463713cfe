#pragma once

#include <array>
#include <cstddef>

#include "core/chunk.hpp"
#include "core/mesh_shape.hpp"
#include "kernels/cpu/kernels.hpp"
#include "program/program.hpp"

namespace ttnn_ccl::cpu {

/// One copy or reduction of part of a chunk. It cuts that part into the rectangles kernels take.
class Transfer {
 public:
  Transfer(const kernels::cpu::KernelSet& kernels, DType dtype, const kernels::cpu::Recipe& recipe)
      : kernels_(kernels), dtype_(dtype), recipe_(recipe) {}

  /// `data` is the start of a shard, or of a slot that holds just the elements being transferred.
  void add_source(Buffer buffer, std::byte* data) {
    if (buffer == Buffer::Partial) recipe_.partial_sources |= 1U << source_count_;
    sources_[source_count_++] = {buffer, data};
  }
  void add_destination(Buffer buffer, std::byte* data) {
    recipe_.partial_result = buffer == Buffer::Partial;
    destinations_[destination_count_++] = {buffer, data};
  }

  /// With `stream`, writes go past the cache wherever they are aligned.
  void run(const Chunk& chunk, Range elements, bool stream) const;

 private:
  struct Endpoint {
    Buffer buffer;
    std::byte* data;
  };

  void run_block(kernels::cpu::Block block) const;
  void reduce_row_ends(const kernels::cpu::Block& block, std::int64_t from_byte) const;

  const kernels::cpu::KernelSet& kernels_;
  DType dtype_;
  kernels::cpu::Recipe recipe_;
  int source_count_ = 0;
  int destination_count_ = 0;
  std::array<Endpoint, kMaxDevices> sources_;
  std::array<Endpoint, kMaxDevices> destinations_;
};

}  // namespace ttnn_ccl::cpu
