// The invariant ops, on stacks on the CPU. ttnn_ccl/_invariant/ has checked their shapes,
// and they take the arguments of their twins in kernels/triton/.
#include "runtime/cpu/invariant.hpp"

#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/torch.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/memory.hpp"

namespace ttnn_ccl::bindings {
namespace {

cpu::Stack stack_of(const char* op, py::handle tensor) {
  const dlpack::View view = torch::view_of(op, tensor);
  const DType dtype = torch::core_dtype(view);
  const std::span shape(view.shape, view.rank);
  return {data_of(view),
          dtype,
          static_cast<int>(shape.front()),
          volume(shape.subspan(1, shape.size() - 2)),
          shape.back(),
          view.strides[0] * element_size(dtype)};
}

std::optional<cpu::Stack> optional_stack_of(const char* op, py::handle tensor) {
  return tensor.is_none() ? std::nullopt : std::optional(stack_of(op, tensor));
}

/// Calls `run(kernels)` without the GIL.
template <class Run>
void with_kernels(const char* op, const Run& run) {
  const Counted counted(op);
  const auto& kernels = cpu::active_invariant_kernels();
  const WithoutGil released;
  run(kernels);
}

py::object empty(const Shape& shape, py::handle dtype) {
  return torch::empty(std::nullopt, torch::element_type(torch::known_dtype(dtype)), {shape});
}

void linear(py::handle x, std::optional<std::int64_t> gathered_inputs, bool is_replicated,
            py::handle norm_weight, float epsilon, py::handle panels, py::handle spans,
            py::handle bias, py::handle residual, int activation, bool is_gated, py::handle y) {
  constexpr const char* kOp = "linear";
  const cpu::InvariantLinear call{stack_of(kOp, x),
                                  gathered_inputs,
                                  is_replicated,
                                  optional_stack_of(kOp, norm_weight),
                                  epsilon,
                                  stack_of(kOp, panels),
                                  stack_of(kOp, spans),
                                  optional_stack_of(kOp, bias),
                                  optional_stack_of(kOp, residual),
                                  static_cast<kernels::cpu::Activation>(activation),
                                  is_gated,
                                  stack_of(kOp, y)};
  with_kernels(kOp, [&](const auto& kernels) { cpu::run(call, kernels); });
}

/// The ids have been checked.
void embedding(py::handle ids, py::handle panels, py::handle spans, std::int64_t /*id_count*/,
               py::handle /*bad_id*/, py::handle y) {
  constexpr const char* kOp = "embedding";
  const cpu::InvariantEmbedding call{stack_of(kOp, ids), stack_of(kOp, panels),
                                     stack_of(kOp, spans), stack_of(kOp, y)};
  with_kernels(kOp, [&](const auto& /*kernels*/) { cpu::run(call); });
}

void rms_norm(py::handle x, py::handle weight, float epsilon, py::handle y) {
  constexpr const char* kOp = "rms_norm";
  const cpu::Stack input = stack_of(kOp, x);
  const cpu::Stack factors = stack_of(kOp, weight);
  const cpu::Stack output = stack_of(kOp, y);
  with_kernels(kOp, [&](const auto& kernels) {
    cpu::run_rms_norm(input, factors, epsilon, output, kernels);
  });
}

template <auto run>
auto on_rows(const char* op) {
  return [op](py::handle x, py::handle y) {
    const cpu::Stack input = stack_of(op, x);
    const cpu::Stack output = stack_of(op, y);
    with_kernels(op, [&](const auto& kernels) { run(input, output, kernels); });
  };
}

void attention(py::handle qkv, py::handle cache, py::handle runs, py::handle heads,
               py::handle angles, int group, float scale, py::handle y) {
  constexpr const char* kOp = "attention";
  const dlpack::View view = torch::view_of(kOp, cache);
  const cpu::InvariantAttention call{stack_of(kOp, qkv),
                                     stack_of(kOp, runs),
                                     stack_of(kOp, heads),
                                     optional_stack_of(kOp, angles),
                                     stack_of(kOp, cache),
                                     view.shape[2],
                                     view.shape[4],
                                     group,
                                     scale,
                                     stack_of(kOp, y)};
  with_kernels(kOp, [&](const auto& kernels) { cpu::run(call, kernels); });
}

}  // namespace

void bind_invariant(py::module_& module) {
  module.def("invariant_empty", &empty);
  module.def("invariant_linear", &linear);
  module.def("invariant_embedding", &embedding);
  module.def("invariant_rms_norm", &rms_norm);
  module.def("invariant_log_softmax", on_rows<cpu::run_log_softmax>("log_softmax"));
  module.def("invariant_argmax", on_rows<cpu::run_argmax>("argmax"));
  module.def("invariant_attention", &attention);
  module.def("invariant_isa", [] { return cpu::active_invariant_kernels().name; });
  module.def("available_invariant_isas", [] {
    py::list names;
    for (const auto* kernels : cpu::runnable_invariant_kernels()) names.append(kernels->name);
    return names;
  });
}

}  // namespace ttnn_ccl::bindings
