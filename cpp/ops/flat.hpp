// The collectives in the terms of MPI and torch.distributed: each process gives flat buffers of its
// own, and knows no shapes. Only the chunks differ from those of the ops on mesh tensors.
#pragma once

#include <span>
#include <string_view>

#include "ops/host.hpp"

namespace ttnn_ccl {

/// `count` elements, at an address that is a multiple of their size.
struct Part {
  std::byte* data = nullptr;
  std::int64_t count = 0;
};

/// One call on a mesh across processes. A list of parts has one for each rank. Outputs must not
/// overlap inputs, except that a rank's own part may be the very same memory on both sides.
class FlatCall {
 public:
  FlatCall(MeshDevice& mesh, DType dtype, Host& host)
      : mesh_(mesh), dtype_(dtype), host_(host), rank_(mesh.own_device().value()) {}

  void all_reduce(Part data, ReduceType op) const;
  void reduce(Part data, ReduceType op, int root) const;
  void broadcast(Part data, int root) const;
  void all_gather(Part input, std::span<const Part> outputs) const;
  void reduce_scatter(std::span<const Part> inputs, Part output, ReduceType op) const;
  void all_to_all(std::span<const Part> inputs, std::span<const Part> outputs) const;

 private:
  /// Completes `launch` with this rank's buffers.
  void run(const ProgramKey& key, Launch launch, std::byte* input, std::byte* output) const;
  void check_root(std::string_view op, int root) const;
  void check_parts(std::string_view op, std::span<const Part> parts) const;

  MeshDevice& mesh_;
  DType dtype_;
  Host& host_;
  int rank_;
};

}  // namespace ttnn_ccl
