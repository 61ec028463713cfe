#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/mesh_shape.hpp"

namespace ttnn_ccl {

/// The way from a reducer's accumulators to its result.
struct Route {
  enum class Kind : std::uint8_t { None, AllReduce, ReduceScatter };

  Kind collective = Kind::None;
  std::optional<std::int64_t> cluster_axis{};  ///< The collective's.
  bool partitions = false;                     ///< Each device then keeps its own slice.
};

/// What a reducer has inferred from its updates.
///
/// Along each axis of a group, the accumulators are either replicas of one value or parts of it.
/// They start as replicas, and become parts when an update varies along that axis. A value that is
/// the same on all devices along an axis of parts is kept by the first of them alone. That is how
/// it counts once, without a division.
class ReducerLayout {
 public:
  /// With `is_split`, a group has one accumulator between its members.
  ReducerLayout(MeshShape mesh, std::optional<std::int64_t> cluster_axis, bool is_split);

  std::optional<std::int64_t> cluster_axis() const { return cluster_axis_; }
  const Groups& groups() const { return groups_; }
  bool is_split() const { return is_split_; }

  /// The axes of a group along which an update varies, given those along which it is replicated.
  AxisSet varied(AxisSet replicated) const { return groups_.axes & long_axes_ & ~replicated; }
  void record(AxisSet replicated);

  AxisSet parts() const { return parts_; }
  /// The axes along which the accumulators are equal.
  AxisSet replicated() const { return replicated_; }
  bool has_replicas() const { return (replicated_ & long_axes_) != 0; }

  /// The devices that differ only along `axes`.
  Groups along(AxisSet axes) const;
  /// The cluster_axis of a collective along `axes`, which must not be empty.
  std::optional<std::int64_t> axis_of(AxisSet axes) const;

  /// `scatters` gives each member a slice of the result, and not all of it.
  Route route(bool scatters) const;

  /// Such as `layout=[replicated, partial], finalize=all_reduce(cluster_axis=1)`.
  std::string describe() const;

 private:
  MeshShape mesh_;
  std::optional<std::int64_t> cluster_axis_;
  Groups groups_;
  bool is_split_;
  AxisSet long_axes_ = 0;  // Of more than one device.
  AxisSet parts_ = 0;
  AxisSet replicated_;
};

}  // namespace ttnn_ccl
