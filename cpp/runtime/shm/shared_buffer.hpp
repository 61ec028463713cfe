#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/fork.hpp"

namespace ttnn_ccl::shm {

/// Memory for tensors that other processes can reach: a Segment's file with an equal part for each
/// rank. Every process maps all parts, and keeps its own tensors in its own.
class SharedBuffer {
 public:
  /// The size of the file, for parts of at least `part_bytes`.
  static std::int64_t file_bytes(std::int64_t part_bytes, int size);

  /// Takes `descriptor` over. `id` is the same in all ranks, and that of no other buffer.
  static std::shared_ptr<SharedBuffer> map(int descriptor, std::int64_t id, std::int64_t part_bytes,
                                           int rank, int size);

  /// The buffer whose own part holds the byte at `address`, if any. It must not be withdrawn.
  static std::shared_ptr<SharedBuffer> holding(const std::byte* address);

  /// Frees the own part at once, though the peers map it, unless a fork has shared its tensors.
  ~SharedBuffer();
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;

  std::int64_t id() const { return id_; }
  /// The start of the file in this process. An offset from it means the same in all.
  std::byte* base() const { return base_; }
  std::byte* own_begin() const { return own_; }
  std::byte* own_end() const { return own_ + part_bytes_; }

  /// Moves the own part, at the same address, to memory that no other process can write.
  void withdraw();
  bool is_withdrawn() const { return is_withdrawn_; }

 private:
  SharedBuffer(int descriptor, std::int64_t id, std::int64_t part_bytes, int rank, int size);

  std::int64_t id_;
  std::int64_t part_bytes_;
  std::int64_t file_bytes_;
  std::byte* base_;
  std::byte* own_;
  std::atomic<bool> is_withdrawn_ = false;
  ForkMark owner_;
};

}  // namespace ttnn_ccl::shm
