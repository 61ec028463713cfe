#pragma once

#include <cstddef>
#include <cstdint>

namespace ttnn_ccl::shm {

/// One process's mapping of the memory that a group shares. That is a memfd: it has no name, needs
/// no room in /dev/shm, and goes away with the last process that holds it, however that ends.
class Segment {
 public:
  /// A descriptor of `bytes` zeros, for the caller to hand to the others.
  static int create(std::int64_t bytes);

  /// Maps such a file. It closes `descriptor` only if it throws.
  static std::byte* map(int descriptor, std::int64_t bytes);

  /// Takes `descriptor` over. This process must hold no other for the same memory.
  Segment(int descriptor, std::int64_t bytes, int rank);
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  std::byte* data() const { return data_; }

  /// Whether another rank still has its Segment. Each holds a lock on one byte of the file, which
  /// the kernel drops when the process ends, and which a forked child does not inherit.
  bool is_attached(int rank) const;

 private:
  int descriptor_;
  std::int64_t bytes_;
  std::byte* data_ = nullptr;
};

}  // namespace ttnn_ccl::shm
