#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string_view>

#include "core/shape.hpp"

namespace ttnn_ccl {

inline constexpr int kMaxDevices = 256;

/// A set of mesh axes: bit k stands for axis k.
using AxisSet = unsigned;

/// A partition of the mesh into equal groups, each of which runs a collective of its own.
/// A device's position within its group is its rank.
struct Groups {
  int count = 1;
  int size = 1;
  int group_stride = 0;
  int rank_stride = 1;
  AxisSet axes = 0;  ///< The axes whose coordinate varies within a group.

  /// Each of `devices` on its own.
  static constexpr Groups of_one(int devices) { return {.count = devices, .group_stride = 1}; }

  constexpr int device(int group, int rank) const {
    return group * group_stride + rank * rank_stride;
  }
  constexpr int group_of(int device) const {
    return count == 1 ? 0 : device / group_stride % count;
  }
  constexpr int rank_of(int device) const { return device / rank_stride % size; }
};

/// The extent of a 1-D or 2-D mesh. Devices are numbered row-major.
class MeshShape {
 public:
  explicit MeshShape(Shape dims);
  MeshShape(std::initializer_list<std::int64_t> dims) : MeshShape(Shape(dims)) {}

  const Shape& dims() const { return dims_; }
  int size() const { return size_; }
  AxisSet all_axes() const { return (1U << dims_.size()) - 1; }

  /// The groups along `cluster_axis`, or the whole mesh. `op` names the caller in errors.
  Groups groups(std::string_view op, std::optional<std::int64_t> cluster_axis) const;

  bool operator==(const MeshShape&) const = default;

 private:
  Shape dims_;
  int size_ = 1;
};

std::ostream& operator<<(std::ostream& out, const MeshShape& shape);

}  // namespace ttnn_ccl
