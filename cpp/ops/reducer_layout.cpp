#include "ops/reducer_layout.hpp"

#include <bit>
#include <utility>

#include "core/error.hpp"

namespace ttnn_ccl {

ReducerLayout::ReducerLayout(MeshShape mesh, std::optional<std::int64_t> cluster_axis,
                             bool is_split)
    : mesh_(std::move(mesh)),
      cluster_axis_(cluster_axis),
      groups_(mesh_.groups("alloc_reducer", cluster_axis)),
      is_split_(is_split),
      replicated_(mesh_.all_axes()) {
  for (std::size_t axis = 0; axis < mesh_.dims().size(); ++axis) {
    if (mesh_.dims()[axis] > 1) long_axes_ |= 1U << axis;
  }
  if (is_split_) replicated_ &= ~varied(0);
}

void ReducerLayout::record(AxisSet replicated) {
  replicated_ &= replicated | ~long_axes_;
  if (!is_split_) parts_ |= varied(replicated);
}

Groups ReducerLayout::along(AxisSet axes) const {
  return axes == 0 ? Groups::of_one(mesh_.size()) : mesh_.groups("reducer", axis_of(axes));
}

std::optional<std::int64_t> ReducerLayout::axis_of(AxisSet axes) const {
  return axes == long_axes_ ? std::nullopt : std::optional(std::countr_zero(axes));
}

Route ReducerLayout::route(bool scatters) const {
  if (is_split_) return {};
  if (parts_ == 0) return {.partitions = scatters};
  if (scatters && parts_ == varied(0)) return {Route::Kind::ReduceScatter, cluster_axis_};
  return {Route::Kind::AllReduce, axis_of(parts_), scatters};
}

std::string ReducerLayout::describe() const {
  std::string axes;
  for (AxisSet axis = 1; axis <= mesh_.all_axes(); axis *= 2) {
    const char* state = is_split_ ? "split" : "partial";
    if ((axis & groups_.axes) == 0) state = "separate";
    if ((axis & replicated_) != 0) state = "replicated";
    axes += concat(axis > 1 ? ", " : "", state);
  }
  const Route whole = route(false);
  const std::string axis = whole.cluster_axis ? concat("cluster_axis=", *whole.cluster_axis) : "";
  return concat("layout=[", axes, "], finalize=",
                whole.collective == Route::Kind::None ? "local" : concat("all_reduce(", axis, ')'));
}

}  // namespace ttnn_ccl
