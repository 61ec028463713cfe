#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/chunk.hpp"
#include "core/epilogue.hpp"
#include "core/mesh_shape.hpp"
#include "program/verifier.hpp"

namespace ttnn_ccl {

enum class Execution : std::uint8_t {
  /// A thread takes a tile of the data and does every device's part of it. Nothing waits.
  Tiled,
  /// Each device runs its own steps, with real signals and waits.
  Concurrent,
};

/// A cudaStream_t. Null is the default stream.
using Stream = void*;

/// A program bound to one call's memory. Lists run by group, and then by rank or chunk.
struct Launch {
  std::shared_ptr<const VerifiedProgram> program{};
  Groups groups{};
  DType dtype = DType::Float32;
  ReduceType op = ReduceType::Sum;
  std::vector<std::byte*> inputs{};
  std::vector<std::byte*> outputs{};
  std::vector<Chunk> chunks{};
  std::vector<Stream> streams{};  ///< For each entry of the mesh's list of GPUs.
  std::int64_t traffic = 0;       ///< The bytes of all inputs and outputs.

  /// Between processes: the op as its caller knows it, the root of a reduce, and this process's
  /// GPU.
  std::string_view name{};
  int root = -1;
  std::optional<int> gpu{};

  /// Makes an all_reduce a fused one. Its outputs are then the `z` of the epilogues.
  std::optional<Fusion> fusion{};
  std::vector<Epilogue> epilogues{};

  int chunks_per_group() const { return static_cast<int>(program->flows().size()); }
  std::span<const Chunk> chunks_of(int group) const {
    const auto count = static_cast<std::size_t>(chunks_per_group());
    return std::span(chunks).subspan(group * count, count);
  }
  /// The part of `inputs` or `outputs` that belongs to `group`.
  std::span<std::byte* const> of_group(std::span<std::byte* const> shards, int group) const {
    return shards.subspan(static_cast<std::size_t>(group) * groups.size, groups.size);
  }
  std::byte* input(int group, int rank) const { return inputs[group * groups.size + rank]; }
  std::byte* output(int group, int rank) const { return outputs[group * groups.size + rank]; }
  const Epilogue& epilogue(int group, int rank) const {
    return epilogues[group * groups.size + rank];
  }

  /// The launch with a mesh of just `device`. Its chunks stay those of the whole group.
  Launch of_device(int device) const {
    const int group = groups.group_of(device);
    const int rank = groups.rank_of(device);
    Launch own = *this;
    own.groups = {};
    own.inputs = {input(group, rank)};
    own.outputs = {output(group, rank)};
    own.chunks.assign(chunks_of(group).begin(), chunks_of(group).end());
    if (fusion) own.epilogues = {epilogue(group, rank)};
    return own;
  }

  /// The epilogue of a fused launch on `device`, once the sum is in that device's output.
  Launch epilogue_of(int device) const {
    Launch own = of_device(device);
    own.inputs = own.outputs;
    return own;
  }
};

}  // namespace ttnn_ccl
