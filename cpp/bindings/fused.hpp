#pragma once

#include <vector>

#include "bindings/torch_host.hpp"
#include "ops/all_reduce_fused.hpp"

namespace ttnn_ccl::bindings {

/// Runs `fuse(fusion_op, options)`, and returns the shards of each output. `arguments` comes from
/// `fusion_arguments`, in ttnn_ccl/_collectives/fused.py.
template <class Fuse>
py::list run_fused(TorchHost& host, const py::tuple& arguments, const Fuse& fuse) {
  enum Position : std::uint8_t {
    kOp,
    kResidual,
    kWeight,
    kBias,
    kScale,
    kEps,
    kSwizzled,
    kStrategy
  };
  const auto at = [&](Position position) { return py::handle(arguments[position].ptr()); };
  const auto operand = [&](Position position, const char* name) -> std::optional<Tensor> {
    if (at(position).is_none()) return std::nullopt;
    return host.input(at(position), name);
  };
  FusedOptions options{
      .residual = operand(kResidual, "residual"),
      .norm_weight = operand(kWeight, "norm_weight"),
      .bias = operand(kBias, "bias"),
      .eps = py::cast<double>(at(kEps)),
      .scale_layout = py::cast<bool>(at(kSwizzled)) ? ScaleLayout::Swizzled : ScaleLayout::Linear,
      .strategy = static_cast<AllReduceStrategy>(py::cast<int>(at(kStrategy))),
      .host = &host};
  if (py::isinstance<py::float_>(at(kScale))) {
    options.scale = py::cast<double>(at(kScale));
  } else if (const auto tensor = operand(kScale, "scale")) {
    options.scale = *tensor;
  }
  py::list data;
  for (const Tensor& output :
       fuse(static_cast<AllReduceFusionOp>(py::cast<int>(at(kOp))), options)) {
    data.append(host.finish(output));
  }
  return data;
}

}  // namespace ttnn_ccl::bindings
