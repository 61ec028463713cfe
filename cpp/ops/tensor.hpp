#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "ops/mesh_device.hpp"

namespace ttnn_ccl {

/// The shape of each device's shard, or one shape that all of them have.
class ShardShapes {
 public:
  ShardShapes(Shape shape) : common_(std::move(shape)) {}  // NOLINT: implicit on purpose
  explicit ShardShapes(std::vector<Shape> shapes);

  bool is_uniform() const { return each_.empty(); }
  const Shape& operator[](int device) const { return is_uniform() ? common_ : each_[device]; }
  std::span<const Shape> distinct() const {
    return is_uniform() ? std::span(&common_, 1) : std::span(each_);
  }

 private:
  Shape common_;
  std::vector<Shape> each_;
};

/// A dense, row-major shard on every device of a mesh. Copies of a Tensor share its memory.
class Tensor {
 public:
  /// Uninitialised shards. Those that share a memory share one allocation.
  static Tensor empty(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes);

  /// Shards in the caller's memory, which `owner` keeps alive if it is given.
  static Tensor borrow(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes,
                       std::vector<std::byte*> shards, std::shared_ptr<void> owner = {});

  const std::shared_ptr<MeshDevice>& mesh() const;
  DType dtype() const;
  const ShardShapes& shapes() const;
  const Shape& shape(int device = 0) const { return shapes()[device]; }
  std::int64_t bytes(int device) const;

  /// The shard's address, which is valid while the result of pin() lives.
  std::byte* data(int device) const;

  /// Keeps the memory alive. Throws, in the name of `op`, if it has been deallocated.
  std::shared_ptr<void> pin(std::string_view op) const;

  /// Frees the memory, once running calls are done with it. Later uses throw.
  void deallocate() const;
  bool is_allocated() const;

  /// The mesh axes along which the shards are known to be equal.
  AxisSet replicated() const;
  void set_replicated(AxisSet axes) const;

  /// Whether the two are the same tensor, not whether their values are equal.
  bool operator==(const Tensor&) const = default;

  /// Copies a whole shard from or to the host.
  void write(int device, std::span<const std::byte> from) const;
  void read(int device, std::span<std::byte> to) const;

 private:
  struct State;
  explicit Tensor(std::shared_ptr<State> state) : state_(std::move(state)) {}
  void copy(std::string_view op, int device, std::size_t size, const auto& endpoints) const;

  std::shared_ptr<State> state_;
};

}  // namespace ttnn_ccl
