// Kernels whose sums have one order, whatever the rows, the outputs or the threads of a call.
//
// Every output has one accumulator, which takes its terms in order. Vectors lie across outputs and
// never along a sum, so a blocked kernel and a one-row kernel give the same bits. There is a set of
// these kernels for each instruction set, and the bits may differ between sets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"

namespace ttnn_ccl::kernels::cpu {

/// A packed weight is a list of *panels*. A panel has a cache line for each input, with its weights
/// for 16 outputs. For 16-bit floats, a line has two neighbouring inputs for each output.
inline constexpr int kPanelOutputs = 16;
/// Zeros fill a panel's inputs up to a multiple of this.
inline constexpr int kInputStep = 32;
/// The input of a product must have room for a multiple of so many rows.
inline constexpr int kRowStep = 32;

enum class Activation : std::uint8_t { None, Silu, Relu, Gelu, GeluApprox };

/// Rows of float32, bfloat16 or float16.
struct Rows {
  std::byte* data;
  std::int64_t pitch;  ///< In bytes.
  DType dtype;
};

struct Panel {
  const std::byte* weights;
  const float* bias;          ///< This and the residual may be null.
  const std::byte* residual;  ///< This and the output are at the panel's first column.
  std::byte* output;
  int outputs;  ///< Those that are not padding.
};

/// activation(input x weights + bias) + residual, for some rows and panels.
struct PanelProduct {
  Rows input;  ///< In the set's `input_dtype`, and filled up with zeros as the panels are.
  std::int64_t inputs;
  std::int64_t first_row;
  std::int64_t rows;
  const Panel* panels;
  std::int64_t panel_count;
  DType weight_dtype;
  Activation activation;
  /// Panels come in pairs, and the activation of the first is multiplied by the second.
  bool is_gated;
  Rows residual;  ///< These two give only the pitch and the dtype.
  Rows output;
};

/// The keys and the values of one head of one sequence. Values are [position][head_dim]. Keys come
/// in blocks of kPanelOutputs positions, each of which is [head_dim][position].
struct HeadCache {
  std::byte* keys;
  std::byte* values;
  std::int64_t head_dim;
  DType dtype;
};

struct Query {
  const std::byte* head;
  const float* angles;  ///< The cosines of its position, and then the sines. Null without rope.
  std::int64_t position;
  std::byte* output;
};
inline constexpr int kMaxQueries = 6;

struct InvariantKernels {
  const char* name;
  /// What `multiply` takes its input as, given the dtypes of that and of the weights.
  DType (*input_dtype)(DType input, DType weights);
  void (*convert)(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype,
                  std::int64_t count);
  void (*multiply)(const PanelProduct&);
  /// The result is rounded to the row's dtype, and `output_dtype` is that or a wider one.
  void (*rms_norm)(const std::byte* row, DType, const std::byte* weight, DType weight_dtype,
                   float epsilon, std::byte* output, DType output_dtype, std::int64_t count);
  void (*log_softmax)(const std::byte* row, DType, std::byte* output, std::int64_t count);
  /// The first index of the largest element, or -1 if that is not finite or any is NaN.
  std::int64_t (*argmax)(const std::byte* row, DType, std::int64_t count);
  /// `key.output` is not used. `scratch` has room for a head of floats.
  void (*remember)(const HeadCache&, const Query& key, const std::byte* value, float* scratch);
  /// `scratch` has room for kMaxQueries times attention_floats().
  void (*attend)(const HeadCache&, const Query* queries, int count, float scale, float* scratch);
};

/// For a query that sees up to `keys` keys.
static constexpr std::int64_t attention_floats(std::int64_t keys, std::int64_t head_dim) {
  return keys + 2 * head_dim + 256;
}

extern const InvariantKernels kBaselineInvariantKernels;
#ifdef __x86_64__
extern const InvariantKernels kAvx2InvariantKernels;
extern const InvariantKernels kAvx512InvariantKernels;
extern const InvariantKernels kAvx512Bf16InvariantKernels;
extern const InvariantKernels kAmxInvariantKernels;
#endif

}  // namespace ttnn_ccl::kernels::cpu
