// The invariant ops on the CPU. Each runs the work of all devices as one parallel job.
#pragma once

#include <optional>

#include "kernels/cpu/invariant.hpp"

namespace ttnn_ccl::cpu {

/// As many dense rows on each device.
struct Stack {
  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  int devices = 0;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t device_pitch = 0;  ///< In bytes. With 0, all devices use the same rows.

  std::int64_t row_bytes() const { return width * element_size(dtype); }
  std::byte* row(std::int64_t device, std::int64_t index) const {
    return data + device * device_pitch + index * row_bytes();
  }
  template <class T>
  T* row_of(std::int64_t device, std::int64_t index) const {
    return reinterpret_cast<T*>(row(device, index));
  }
};

/// A device's outputs, among all.
struct Span {
  std::int32_t first;
  std::int32_t count;
};

struct InvariantLinear {
  Stack input;
  /// With this, each device's input is so many of the columns of all, side by side.
  std::optional<std::int64_t> gathered_inputs;
  bool is_replicated;                ///< Whether all devices have the first one's input and norm.
  std::optional<Stack> norm_weight;  ///< With it, `input` is first normed as by run_rms_norm.
  float epsilon;
  Stack panels;               ///< A row for each. A gate's and its partner's take turns.
  Stack spans;                ///< One Span. The rest of the device's row of `output` is zeros.
  std::optional<Stack> bias;  ///< float32, with a row for each panel.
  std::optional<Stack> residual;
  kernels::cpu::Activation activation;
  bool is_gated;
  Stack output;
};
void run(const InvariantLinear& linear, const kernels::cpu::InvariantKernels& kernels);

/// Gives each device the weights of those outputs that it has, and zeros for the others.
struct InvariantEmbedding {
  Stack ids;  ///< One int64 in a row.
  Stack panels;
  Stack spans;
  Stack output;
};
void run(const InvariantEmbedding& embedding);

void run_rms_norm(const Stack& input, const Stack& weight, float epsilon, const Stack& output,
                  const kernels::cpu::InvariantKernels& kernels);
void run_log_softmax(const Stack& input, const Stack& output,
                     const kernels::cpu::InvariantKernels& kernels);
/// A row of `output` is one int64.
void run_argmax(const Stack& input, const Stack& output,
                const kernels::cpu::InvariantKernels& kernels);

/// Adds the tokens' keys and values to the cache, and attends to it.
struct InvariantAttention {
  /// Tokens that follow each other, in `qkv` and in one sequence.
  struct Run {
    std::int32_t token;
    std::int32_t count;
    std::int32_t sequence;
    std::int32_t position;
  };
  /// A device's heads, among all.
  struct Heads {
    std::int32_t first;
    std::int32_t count;
    std::int32_t first_kv;
    std::int32_t kv_count;
  };

  Stack qkv;    ///< For each token, the device's queries, then its keys, and then its values.
  Stack runs;   ///< Each is a task, for each KV head.
  Stack heads;  ///< One Heads.
  std::optional<Stack> angles;  ///< float32, with a row for each position.
  Stack cache;                  ///< [sequences][kv_slots][keys, values][capacity][head_dim]
  std::int64_t kv_slots;
  std::int64_t capacity;
  int group;  ///< The query heads that read one KV head.
  float scale;
  Stack output;
};
void run(const InvariantAttention& attention, const kernels::cpu::InvariantKernels& kernels);

}  // namespace ttnn_ccl::cpu
