#include "core/mesh_shape.hpp"

#include <utility>

#include "core/error.hpp"

namespace ttnn_ccl {

MeshShape::MeshShape(Shape dims) : dims_(std::move(dims)) {
  if (dims_.empty() || dims_.size() > 2) {
    fail("mesh shape ", to_string(dims_), " has ", dims_.size(), " axes; use 1 or 2");
  }
  for (const std::int64_t dim : dims_) {
    if (dim < 1 || dim > kMaxDevices / size_) {
      fail("mesh shape ", to_string(dims_), " is out of range; use 1 to ", kMaxDevices, " devices");
    }
    size_ *= static_cast<int>(dim);
  }
}

Groups MeshShape::groups(std::string_view op, std::optional<std::int64_t> cluster_axis) const {
  if (cluster_axis && (*cluster_axis < 0 || *cluster_axis >= std::ssize(dims_))) {
    fail(op, ": cluster_axis ", *cluster_axis, " is out of range for a ", *this, " mesh; use ",
         dims_.size() == 1 ? "0" : "0, 1", " or None");
  }
  if (!cluster_axis || dims_.size() == 1) return {.size = size_, .axes = all_axes()};

  const auto rows = static_cast<int>(dims_[0]);
  const auto columns = static_cast<int>(dims_[1]);
  if (*cluster_axis == 0) {
    return {.count = columns, .size = rows, .group_stride = 1, .rank_stride = columns, .axes = 1};
  }
  return {.count = rows, .size = columns, .group_stride = columns, .rank_stride = 1, .axes = 2};
}

std::ostream& operator<<(std::ostream& out, const MeshShape& shape) {
  const Shape& dims = shape.dims();
  return dims.size() == 1 ? out << dims[0] << "-device" : out << dims[0] << 'x' << dims[1];
}

}  // namespace ttnn_ccl
