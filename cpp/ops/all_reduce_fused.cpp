#include "ops/all_reduce_fused.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "ops/call.hpp"

namespace ttnn_ccl {
namespace {

constexpr const char* kOp = "all_reduce_fused";

struct Pattern {
  const char* name;
  bool normalizes;
  bool adds_residual;
  bool returns_norm;
  Quantization quantization;
};

// In the order of AllReduceFusionOp.
constexpr auto kPatterns = std::to_array<Pattern>({
    {"NONE", false, false, false, Quantization::None},
    {"RMS_NORM", true, false, true, Quantization::None},
    {"RESIDUAL_RMS_NORM", true, true, true, Quantization::None},
    {"RESIDUAL_RMS_NORM_QUANT_FP8", true, true, false, Quantization::Fp8},
    {"RESIDUAL_RMS_NORM_QUANT_NVFP4", true, true, false, Quantization::Nvfp4},
    {"RESIDUAL_RMS_NORM_OUT_QUANT_FP8", true, true, true, Quantization::Fp8},
    {"RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4", true, true, true, Quantization::Nvfp4},
});

std::int64_t rows_of(const Shape& shape) {
  return volume(std::span(shape).first(shape.size() - 1));
}

void check_input(const Tensor& input, const Pattern& pattern) {
  const DType dtype = input.dtype();
  if (dtype != DType::Float16 && dtype != DType::BFloat16 && dtype != DType::Float32) {
    fail(kOp, ": the input has dtype ", dtype, "; use float16, bfloat16 or float32");
  }
  for (const Shape& shape : input.shapes().distinct()) {
    if (shape.empty()) fail(kOp, ": the input is a scalar; give it the shape [..., H]");
    if (pattern.quantization == Quantization::Nvfp4 && shape.back() % kNvfp4Block != 0) {
      fail(kOp, ": H is ", shape.back(), " in shape ", to_string(shape),
           "; NVFP4 needs a multiple of ", kNvfp4Block);
    }
  }
}

/// Checks the tensors that come with the input, and keeps them alive for the call.
class Operands {
 public:
  Operands(const Tensor& input, const Pattern& pattern) : input_(input), pattern_(pattern) {}

  const Tensor* residual(const std::optional<Tensor>& given) {
    const Tensor& tensor = take("residual", given ? &*given : nullptr);
    if (tensor.dtype() != input_.dtype()) {
      fail(kOp, ": residual has dtype ", tensor.dtype(), "; it must have the input's, ",
           input_.dtype());
    }
    for (int device = 0; device < input_.mesh()->size(); ++device) {
      if (tensor.shape(device) == input_.shape(device)) continue;
      fail_shape("residual", tensor, device, to_string(input_.shape(device)));
    }
    return &tensor;
  }

  /// A weight or a bias. Leading dims of 1 do no harm.
  const Tensor* row(const char* name, const std::optional<Tensor>& given) {
    const Tensor& tensor = take(name, given ? &*given : nullptr);
    if (tensor.dtype() != input_.dtype() && tensor.dtype() != DType::Float32) {
      fail(kOp, ": ", name, " has dtype ", tensor.dtype(), "; it must have the input's, ",
           input_.dtype(), input_.dtype() == DType::Float32 ? "" : ", or float32");
    }
    for (int device = 0; device < input_.mesh()->size(); ++device) {
      const Shape& shape = tensor.shape(device);
      const std::int64_t width = input_.shape(device).back();
      if (!shape.empty() && shape.back() == width && rows_of(shape) == 1) continue;
      fail_shape(name, tensor, device, concat('[', width, ']'));
    }
    return &tensor;
  }

  /// Null if the scale is a number, which then goes into `fusion`.
  const Tensor* scale(const std::optional<std::variant<double, Tensor>>& given, Fusion& fusion) {
    if (const double* number = given ? std::get_if<double>(&*given) : nullptr) {
      if (!(*number >= std::numeric_limits<float>::min() &&
            *number <= std::numeric_limits<float>::max())) {
        fail(kOp, ": scale is ", *number, "; it must be positive and finite in float32");
      }
      fusion.scale = static_cast<float>(*number);
      return nullptr;
    }
    const Tensor& tensor = take("scale", given ? &std::get<Tensor>(*given) : nullptr);
    if (tensor.dtype() != DType::Float32) {
      fail(kOp, ": scale has dtype ", tensor.dtype(), "; it must have float32");
    }
    for (int device = 0; device < input_.mesh()->size(); ++device) {
      if (volume(tensor.shape(device)) != 1) fail_shape("scale", tensor, device, "one element");
    }
    return &tensor;
  }

  /// The axes along which all operands so far are replicated.
  AxisSet replicated() const { return replicated_; }

 private:
  const Tensor& take(const char* name, const Tensor* tensor) {
    if (tensor == nullptr) fail(kOp, ": ", name, " is missing; ", pattern_.name, " needs one");
    if (tensor->mesh() != input_.mesh())
      fail(kOp, ": ", name, " is on another mesh than the input");
    pinned_.push_back(tensor->pin(kOp));
    replicated_ &= tensor->replicated();
    return *tensor;
  }

  [[noreturn]] static void fail_shape(const char* name, const Tensor& tensor, int device,
                                      const std::string& expected) {
    fail(kOp, ": ", name, " has shape ", to_string(tensor.shape(device)), " on device ", device,
         "; it must have ", expected);
  }

  const Tensor& input_;
  const Pattern& pattern_;
  std::vector<std::shared_ptr<void>> pinned_;
  AxisSet replicated_ = ~0U;
};

struct Outputs {
  Outputs(const Call& call, const Pattern& pattern, ScaleLayout layout)
      : z(call.allocate(call.input().dtype(), call.input().shapes())) {
    const auto bytes_shaped = [&](const auto& reshape) {
      const auto shape_of = [&](int group, int /*rank*/) { return reshape(call.shape(group)); };
      return call.allocate(DType::UInt8, call.shapes(z.shapes().is_uniform(), shape_of));
    };
    // Without a residual, nobody asks for z, and the norm takes its place.
    if (pattern.returns_norm) y = pattern.adds_residual ? call.allocate(z.dtype(), z.shapes()) : z;
    if (pattern.quantization == Quantization::Fp8)
      quant = call.allocate(DType::Float8E4M3, z.shapes());
    if (pattern.quantization != Quantization::Nvfp4) return;
    quant = bytes_shaped([](Shape shape) {
      shape.back() /= 2;
      return shape;
    });
    scales = bytes_shaped([&](const Shape& shape) {
      const ScaleGrid grid{layout, rows_of(shape), shape.back() / kNvfp4Block};
      return Shape{grid.padded_rows() * grid.padded_blocks()};
    });
  }

  std::vector<Tensor> in_order() const {
    std::vector<Tensor> tensors;
    for (const auto& tensor : {y, quant, scales}) {
      if (tensor) tensors.push_back(*tensor);
    }
    if (y != z) tensors.push_back(z);
    return tensors;
  }

  Tensor z;
  std::optional<Tensor> y;
  std::optional<Tensor> quant;
  std::optional<Tensor> scales;
};

std::vector<Tensor> fuse(const Tensor& input, AllReduceFusionOp fusion_op,
                         const FusedOptions& options, bool is_local) {
  const Pattern& pattern = kPatterns.at(static_cast<int>(fusion_op));
  const CallOptions call_options{.cluster_axis = options.cluster_axis, .host = options.host};
  const Call call(kOp, input, call_options, is_local);
  check_input(input, pattern);
  Call::Plan plan = plan_all_reduce(call, ReduceType::Sum, Topology::Direct, options.strategy);
  if (!pattern.normalizes && !options.bias) return {call.run(std::move(plan))};
  if (!(options.eps >= 0 && options.eps <= std::numeric_limits<float>::max())) {
    fail(kOp, ": eps is ", options.eps, "; it must be finite and not negative");
  }

  Fusion fusion{.quantization = pattern.quantization,
                .scale_layout = options.scale_layout,
                .eps = static_cast<float>(options.eps)};
  Operands operands(input, pattern);
  const Tensor* bias = options.bias ? operands.row("bias", options.bias) : nullptr;
  const Tensor* residual = pattern.adds_residual ? operands.residual(options.residual) : nullptr;
  const Tensor* weight =
      pattern.normalizes ? operands.row("norm_weight", options.norm_weight) : nullptr;
  const Tensor* scale =
      pattern.quantization == Quantization::None ? nullptr : operands.scale(options.scale, fusion);
  fusion.float32_bias = bias != nullptr && bias->dtype() == DType::Float32;
  fusion.float32_weight = weight != nullptr && weight->dtype() == DType::Float32;

  const Outputs outputs(call, pattern, options.scale_layout);
  plan.fusion = fusion;
  plan.replicated &= operands.replicated();
  plan.epilogues.reserve(input.mesh()->size());
  for (int group = 0; group < call.groups().count; ++group) {
    for (int rank = 0; rank < call.groups().size; ++rank) {
      const int device = call.groups().device(group, rank);
      const auto data = [&](const auto& tensor) { return tensor ? tensor->data(device) : nullptr; };
      const std::int64_t width = input.shape(device).back();
      plan.epilogues.push_back({.rows = width == 0 ? 0 : rows_of(input.shape(device)),
                                .width = std::max<std::int64_t>(width, 1),
                                .bias = data(bias),
                                .residual = data(residual),
                                .weight = data(weight),
                                .scale = reinterpret_cast<const float*>(data(scale)),
                                .z = outputs.z.data(device),
                                .y = data(outputs.y),
                                .quant = data(outputs.quant),
                                .scales = data(outputs.scales)});
    }
  }
  call.launch(std::move(plan), outputs.z);

  std::vector<Tensor> results = outputs.in_order();
  for (const Tensor& result : results) result.set_replicated(outputs.z.replicated());
  return results;
}

}  // namespace

std::vector<Tensor> all_reduce_fused(const Tensor& input, AllReduceFusionOp fusion_op,
                                     const FusedOptions& options) {
  return fuse(input, fusion_op, options, false);
}

std::vector<Tensor> fuse_locally(const Tensor& input, AllReduceFusionOp fusion_op,
                                 const FusedOptions& options) {
  return fuse(input, fusion_op, options, true);
}

}  // namespace ttnn_ccl
