#include "tests/cpp/support/fused_harness.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <string>

namespace ttnn_ccl::test {
namespace {

using enum AllReduceFusionOp;

enum class Output : std::uint8_t { Z, Norm, Fp8, Fp4, Scales };

std::vector<Output> outputs_of(AllReduceFusionOp op) {
  using enum Output;
  switch (op) {
    case None: return {Z};
    case RmsNorm: return {Norm};
    case ResidualRmsNorm: return {Norm, Z};
    case ResidualRmsNormQuantFp8: return {Fp8, Z};
    case ResidualRmsNormQuantNvfp4: return {Fp4, Scales, Z};
    case ResidualRmsNormOutQuantFp8: return {Norm, Fp8, Z};
    case ResidualRmsNormOutQuantNvfp4: return {Norm, Fp4, Scales, Z};
  }
  return {};
}

/// One device's share of a tensor.
struct Local {
  DType dtype = DType::UInt8;
  Shape shape;
  Shard bits;

  std::int64_t size() const { return std::ssize(bits); }
  float operator[](std::int64_t i) const { return static_cast<float>(decode(dtype, bits[i])); }
};

std::vector<Local> locals_of(const Tensor& tensor) {
  std::vector<Local> locals;
  for (Shard& shard : download(tensor)) {
    locals.push_back(
        {tensor.dtype(), tensor.shape(static_cast<int>(locals.size())), std::move(shard)});
  }
  return locals;
}

std::vector<Local> sums_of(const Tensor& input, const FusedOptions& options) {
  std::vector<Local> sums = locals_of(input);
  for (const std::vector<int>& group : groups_of(input, options.cluster_axis)) {
    std::vector<Bits> by_rank(group.size());
    for (std::int64_t i = 0; i < sums[group.front()].size(); ++i) {
      std::ranges::transform(group, by_rank.begin(),
                             [&](int device) { return sums[device].bits[i]; });
      const Bits sum = reduce(input.dtype(), ReduceType::Sum, by_rank, Topology::Direct, 0);
      for (const int device : group) sums[device].bits[i] = sum;
    }
  }
  return sums;
}

/// An addend of one row serves every row.
void add(std::vector<Local>& sums, const Tensor& tensor) {
  const std::vector<Local> addends = locals_of(tensor);
  for (std::size_t device = 0; device < sums.size(); ++device) {
    Local& sum = sums[device];
    const Local& addend = addends[device];
    for (std::int64_t i = 0; i < sum.size(); ++i) {
      sum.bits[i] = encode(sum.dtype, sum[i] + addend[i % addend.size()]);
    }
  }
}

Local norm_of(const Local& z, const Local& weight, double eps) {
  Local y = z;
  const std::int64_t width = weight.size();
  for (std::int64_t row = 0; row < z.size(); row += width) {
    double squares = 0;
    for (std::int64_t i = 0; i < width; ++i) squares += std::pow(double{z[row + i]}, 2);
    const double rms = std::sqrt(squares / static_cast<double>(width) + eps);
    for (std::int64_t i = 0; i < width; ++i)
      y.bits[row + i] = encode(y.dtype, z[row + i] / rms * weight[i]);
  }
  return y;
}

Local fp8_of(const Local& y, float scale) {
  Local quant{DType::Float8E4M3, y.shape, y.bits};
  for (std::int64_t i = 0; i < y.size(); ++i)
    quant.bits[i] = encode(quant.dtype, y[i] * (1 / scale));
  return quant;
}

Bits block_scale(const Local& y, std::int64_t block, float scale) {
  float largest = 0;
  for (std::int64_t i = block * 16; i < (block + 1) * 16; ++i) {
    if (std::isnan(y[i]) || std::abs(y[i]) > largest) largest = std::abs(y[i]);
  }
  return encode(DType::Float8E4M3, scale * (largest * (1.0F / 6)));
}

Local fp4_of(const Local& y, float scale) {
  Local quant{DType::UInt8, y.shape, Shard(y.size() / 2)};
  quant.shape.back() /= 2;
  for (std::int64_t block = 0; block < y.size() / 16; ++block) {
    const auto stored = static_cast<float>(decode(DType::Float8E4M3, block_scale(y, block, scale)));
    const float multiplier = stored == 0 ? 0 : scale / stored;
    for (std::int64_t i = block * 16; i < (block + 1) * 16; ++i) {
      quant.bits[i / 2] |= encode_fp4(y[i] * multiplier) << (i % 2 * 4);
    }
  }
  return quant;
}

Local scales_of(const Local& y, float scale, ScaleLayout layout) {
  const bool linear = layout == ScaleLayout::Linear;
  const std::int64_t rows = volume(std::span(y.shape).first(y.shape.size() - 1));
  const std::int64_t blocks = y.shape.back() / 16;
  const std::int64_t size = linear ? rows * blocks : round_up(rows, 128) * round_up(blocks, 4);
  Local scales{DType::UInt8, {size}, Shard(size)};
  for (std::int64_t block = 0; block < rows * blocks; ++block) {
    const std::int64_t m = block / blocks;
    const std::int64_t j = block % blocks;
    const std::int64_t tile = m / 128 * ceil_div(blocks, 4) + j / 4;
    const std::int64_t swizzled = tile * 512 + m % 32 * 16 + m % 128 / 32 * 4 + j % 4;
    scales.bits[linear ? block : swizzled] = block_scale(y, block, scale);
  }
  return scales;
}

float scale_on(int device, const FusedOptions& options) {
  const auto& scale = options.scale.value();
  if (const double* number = std::get_if<double>(&scale)) return static_cast<float>(*number);
  return locals_of(std::get<Tensor>(scale))[device][0];
}

/// Empty if there is none. Floats of one sign are as many `ulps` apart as their bits are.
std::string difference(const Local& got, const Local& want, Bits ulps = 0) {
  if (got.dtype != want.dtype || got.shape != want.shape) {
    return concat("is ", got.dtype, to_string(got.shape), ", not ", want.dtype,
                  to_string(want.shape));
  }
  const bool any_nan = element_size(got.dtype) > 1;  // The quantised formats name their NaN.
  for (std::int64_t i = 0; i < got.size(); ++i) {
    const auto [low, high] = std::minmax(got.bits[i], want.bits[i]);
    if (high - low <= ulps || (any_nan && same(got.dtype, low, high))) continue;
    return concat("has at ", i, " bits ", std::hex, got.bits[i], ", not ", want.bits[i]);
  }
  return "";
}

}  // namespace

Tensor normal_tensor(const Mesh& mesh, DType dtype, const Shape& shape, unsigned seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution normal(0.0, 1.5);
  std::vector<Shard> shards(mesh->size(), Shard(volume(shape)));
  for (Shard& shard : shards) {
    for (Bits& bits : shard) bits = encode(dtype, normal(random));
  }
  const Tensor tensor = test_host().allocate(mesh, dtype, shape);
  upload(tensor, shards);
  return tensor;
}

testing::AssertionResult fuses(const Tensor& input, AllReduceFusionOp op,
                               const FusedOptions& options) {
  const auto failure = [&] {
    return testing::AssertionFailure()
           << "pattern " << static_cast<int>(op) << " on " << input.dtype()
           << to_string(input.shape()) << " and a " << input.mesh()->shape() << " mesh: ";
  };
  std::vector<Local> z = sums_of(input, options);
  if (options.bias) add(z, *options.bias);
  if (op >= ResidualRmsNorm) add(z, options.residual.value());

  const std::vector<Output> outputs = outputs_of(op);
  FusedOptions hosted = options;
  if (hosted.host == nullptr) hosted.host = &test_host();
  const std::vector<Tensor> results = all_reduce_fused(input, op, hosted);
  if (results.size() != outputs.size()) return failure() << results.size() << " outputs";

  // A pattern that keeps its norm to itself must quantise the one that the others return.
  const bool hides_norm = outputs.front() == Output::Fp8 || outputs.front() == Output::Fp4;
  const std::vector<Local> y = locals_of(
      hides_norm ? all_reduce_fused(input, ResidualRmsNorm, options).front() : results.front());
  const std::vector<Local> weight =
      op == None ? std::vector<Local>{} : locals_of(options.norm_weight.value());

  const auto expected = [&](Output output, int device) {
    switch (output) {
      case Output::Norm: return norm_of(z[device], weight[device], options.eps);
      case Output::Fp8: return fp8_of(y[device], scale_on(device, options));
      case Output::Fp4: return fp4_of(y[device], scale_on(device, options));
      case Output::Scales:
        return scales_of(y[device], scale_on(device, options), options.scale_layout);
      default: return z[device];
    }
  };
  const Bits norm_ulps = input.dtype() == DType::Float32 ? 4 : 1;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<Local> got = locals_of(results[i]);
    for (int device = 0; device < std::ssize(got); ++device) {
      const std::string wrong = difference(got[device], expected(outputs[i], device),
                                           outputs[i] == Output::Norm ? norm_ulps : 0);
      if (!wrong.empty())
        return failure() << "output " << i << " of device " << device << ' ' << wrong;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace ttnn_ccl::test
