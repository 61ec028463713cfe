// The collectives as MPI and torch.distributed have them: each process gives its own flat buffers.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "program/cache.hpp"
#include "runtime/shm/communicator.hpp"

namespace ttnn_ccl {

/// `count` elements, at an address that is a multiple of their size.
struct Part {
  std::byte* data = nullptr;
  std::int64_t count = 0;
};

/// What the buffers of one call have in common.
struct PartKind {
  DType dtype = DType::Float32;
  std::optional<int> gpu{};
  Stream stream = nullptr;
};

/// A list of parts has one for each rank. Outputs must not overlap inputs, except that a rank's
/// own part may be the very same memory on both sides.
class FlatCollectives {
 public:
  explicit FlatCollectives(std::shared_ptr<shm::Communicator> communicator);

  const std::shared_ptr<shm::Communicator>& communicator() const { return communicator_; }

  void all_reduce(const PartKind& kind, Part data, ReduceType op);
  void reduce(const PartKind& kind, Part data, ReduceType op, int root);
  void broadcast(const PartKind& kind, Part data, int root);
  void all_gather(const PartKind& kind, Part input, std::span<const Part> outputs);
  void reduce_scatter(const PartKind& kind, std::span<const Part> inputs, Part output,
                      ReduceType op);
  void all_to_all(const PartKind& kind, std::span<const Part> inputs,
                  std::span<const Part> outputs);
  void barrier();

 private:
  Launch launch_for(std::string_view op, const PartKind& kind, ProgramKey key, std::byte* input,
                    std::byte* output);
  void check_root(std::string_view op, int root) const;
  void check_parts(std::string_view op, std::span<const Part> parts) const;

  std::shared_ptr<shm::Communicator> communicator_;
  ProgramCache programs_;
  int rank_;
  int size_;
};

}  // namespace ttnn_ccl
