#include "runtime/cpu/invariant.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/shape.hpp"
#include "kernels/cpu/kernels.hpp"
#include "runtime/cpu/memory.hpp"
#include "runtime/cpu/threads.hpp"

namespace ttnn_ccl::cpu {
namespace {

using kernels::cpu::InvariantKernels;
using kernels::cpu::kPanelOutputs;
using kernels::cpu::Panel;
using kernels::cpu::Query;

template <class Task>
void for_each_row(int devices, std::int64_t rows, std::int64_t row_bytes, const Task& task) {
  parallel_for(devices * rows, 2 * rows * devices * row_bytes,
               [&](std::int64_t index) { task(index / rows, index % rows); });
}

/// A product's input as its kernel takes it: normed, converted, and with zeros up to whole steps.
class StagedInput {
 public:
  StagedInput(const InvariantLinear& linear, const InvariantKernels& kernels)
      : inputs_(round_up(linear.gathered_inputs.value_or(linear.input.width),
                         kernels::cpu::kInputStep)) {
    const Stack given =
        linear.gathered_inputs ? join(linear.input, *linear.gathered_inputs) : linear.input;
    const DType dtype = kernels.input_dtype(given.dtype, linear.panels.dtype);
    const std::int64_t size = element_size(dtype);
    const std::int64_t rows = round_up(given.rows, kernels::cpu::kRowStep);
    const int copies = linear.is_replicated ? 1 : given.devices;
    // An odd number of lines, so that the rows of a tile do not compete for the same cache sets.
    const std::int64_t pitch = inputs_ * size | kernels::cpu::kLineBytes;
    memory_ = allocate(copies * rows * pitch);
    first_ = {memory_.get(), pitch, dtype};
    device_pitch_ = copies == 1 ? 0 : rows * pitch;
    const std::optional<Stack>& norm = linear.norm_weight;
    for_each_row(copies, given.rows, pitch, [&](std::int64_t device, std::int64_t row) {
      const std::byte* const from = given.row(device, row);
      std::byte* const to = of(device).data + row * pitch;
      if (norm) {
        kernels.rms_norm(from, given.dtype, norm->row(device, 0), norm->dtype, linear.epsilon, to,
                         dtype, given.width);
      } else {
        kernels.convert(from, given.dtype, to, dtype, given.width);
      }
      std::memset(to + given.width * size, 0, (inputs_ - given.width) * size);
    });
  }

  std::int64_t inputs() const { return inputs_; }
  bool is_shared() const { return device_pitch_ == 0; }
  kernels::cpu::Rows of(std::int64_t device) const {
    return {first_.data + device * device_pitch_, first_.pitch, first_.dtype};
  }

 private:
  /// One copy, for all devices, of the first `width` of their columns.
  Stack join(const Stack& parts, std::int64_t width) {
    Stack whole{nullptr, parts.dtype, parts.devices, parts.rows, width};
    joined_ = allocate(whole.rows * whole.row_bytes());
    whole.data = joined_.get();
    for_each_row(1, whole.rows, whole.row_bytes(), [&](std::int64_t /*device*/, std::int64_t row) {
      for (std::int64_t device = 0; device * parts.width < width; ++device) {
        const Range bytes = slice_of(whole.row_bytes(), parts.row_bytes(), device);
        std::memcpy(whole.row(0, row) + bytes.begin, parts.row(device, row), bytes.size());
      }
    });
    return whole;
  }

  std::int64_t inputs_;
  std::shared_ptr<std::byte> joined_;
  std::shared_ptr<std::byte> memory_;
  kernels::cpu::Rows first_{};
  std::int64_t device_pitch_ = 0;
};

/// Lists the panels of `device` that have any outputs, and clears the rest of its output.
void add_panels(const InvariantLinear& linear, int device, std::vector<Panel>& panels) {
  const Stack& output = linear.output;
  const std::int64_t outputs = linear.spans.row_of<Span>(device, 0)->count;
  const auto at = [&](const Stack& stack, std::int64_t row, std::int64_t column) {
    return stack.row(device, row) + column * element_size(stack.dtype);
  };
  for (std::int64_t column = 0, index = 0; column < outputs; column += kPanelOutputs) {
    for (int part = linear.is_gated ? 2 : 1; part > 0; --part, ++index) {
      panels.push_back({linear.panels.row(device, index),
                        linear.bias ? linear.bias->row_of<float>(device, index) : nullptr,
                        linear.residual ? at(*linear.residual, 0, column) : nullptr,
                        at(output, 0, column),
                        static_cast<int>(std::min<std::int64_t>(kPanelOutputs, outputs - column))});
    }
  }
  for (std::int64_t row = 0; outputs < output.width && row < output.rows; ++row) {
    std::fill(at(output, row, outputs), at(output, row, output.width), std::byte{});
  }
}

/// Copies the weights of one output from its `panel`. -0 becomes 0, as in a sum over devices.
template <class Bits>
void unpack(const Bits* panel, std::int64_t output, Bits* row, std::int64_t inputs) {
  constexpr std::int64_t kLineInputs = sizeof(float) / sizeof(Bits);
  for (std::int64_t at = 0; at < inputs; ++at) {
    const Bits bits =
        panel[(at / kLineInputs * kPanelOutputs + output) * kLineInputs + at % kLineInputs];
    row[at] = static_cast<Bits>(bits << 1) == 0 ? 0 : bits;
  }
}

/// A run of tokens, and those of a device's heads that read one cache.
struct QueryRun : InvariantAttention::Run {
  int device;
  int kv_slot;
  Range heads;
};

class AttentionCall {
 public:
  using Heads = InvariantAttention::Heads;

  AttentionCall(const InvariantAttention& call, const InvariantKernels& kernels)
      : call_(call), kernels_(kernels), head_bytes_(call.cache.row_bytes()) {}

  void run() const {
    const std::vector<QueryRun> runs = list_runs();
    std::int64_t keys = 0;
    std::int64_t traffic = 0;
    for (const QueryRun& run : runs) {
      const std::int64_t seen = run.position + run.count;
      keys = std::max(keys, seen);
      traffic += 2 * seen * head_bytes_ * run.count * run.heads.size();
    }
    const int threads = threads_for(traffic);
    const std::int64_t floats = round_up(
        kernels::cpu::kMaxQueries * kernels::cpu::attention_floats(keys, call_.cache.width), 16);
    const auto memory = allocate(threads * floats * std::int64_t{sizeof(float)});
    // Later tokens take longer, so the threads take turns.
    const auto for_each_run = [&](const auto& body) {
      parallel_for(threads, traffic, [&](std::int64_t thread) {
        for (std::int64_t index = thread; index < std::ssize(runs); index += threads) {
          body(runs[index], reinterpret_cast<float*>(memory.get()) + thread * floats);
        }
      });
    };
    for_each_run([&](const QueryRun& run, float* scratch) { remember(run, scratch); });
    for_each_run([&](const QueryRun& run, float* scratch) { attend(run, scratch); });
  }

 private:
  const Heads& heads_of(int device) const { return *call_.heads.row_of<Heads>(device, 0); }

  /// It also clears the outputs of the heads that a device lacks.
  std::vector<QueryRun> list_runs() const {
    const Stack& output = call_.output;
    std::vector<QueryRun> runs;
    for (int device = 0; device < output.devices; ++device) {
      const Heads& own = heads_of(device);
      for (std::int64_t token = 0; token < output.rows; ++token) {
        std::fill(output.row(device, token) + own.count * head_bytes_,
                  output.row(device, token + 1), std::byte{});
      }
      for (int slot = 0; slot < own.kv_count; ++slot) {
        const int start = (own.first_kv + slot) * call_.group - own.first;
        const Range heads{std::max(start, 0), std::min(start + call_.group, own.count)};
        for (std::int64_t index = 0; index < call_.runs.rows; ++index) {
          runs.push_back(
              {*call_.runs.row_of<InvariantAttention::Run>(device, index), device, slot, heads});
        }
      }
    }
    return runs;
  }

  kernels::cpu::HeadCache cache_of(const QueryRun& run) const {
    const std::int64_t first = (run.sequence * call_.kv_slots + run.kv_slot) * 2 * call_.capacity;
    const Stack& cache = call_.cache;
    return {cache.row(run.device, first), cache.row(run.device, first + call_.capacity),
            cache.width, cache.dtype};
  }

  /// `token` counts from the run's first, and `head` through a row of `qkv`.
  Query query_of(const QueryRun& run, std::int64_t token, std::int64_t head) const {
    const std::int64_t position = run.position + token;
    return {call_.qkv.row(run.device, run.token + token) + head * head_bytes_,
            call_.angles ? call_.angles->row_of<float>(run.device, position) : nullptr, position,
            nullptr};
  }

  void remember(const QueryRun& run, float* scratch) const {
    const Heads& own = heads_of(run.device);
    for (std::int64_t token = 0; token < run.count; ++token) {
      const Query key = query_of(run, token, own.count + run.kv_slot);
      kernels_.remember(cache_of(run), key, key.head + own.kv_count * head_bytes_, scratch);
    }
  }

  void attend(const QueryRun& run, float* scratch) const {
    std::array<Query, kernels::cpu::kMaxQueries> queries{};
    const std::int64_t total = run.count * run.heads.size();
    for (std::int64_t first = 0; first < total; first += std::ssize(queries)) {
      const auto count = static_cast<int>(std::min(std::ssize(queries), total - first));
      for (int i = 0; i < count; ++i) {
        const std::int64_t token = (first + i) / run.heads.size();
        const std::int64_t head = run.heads.begin + (first + i) % run.heads.size();
        queries[i] = query_of(run, token, head);
        queries[i].output = call_.output.row(run.device, run.token + token) + head * head_bytes_;
      }
      kernels_.attend(cache_of(run), queries.data(), count, call_.scale, scratch);
    }
  }

  const InvariantAttention& call_;
  const InvariantKernels& kernels_;
  std::int64_t head_bytes_;
};

}  // namespace

void run(const InvariantLinear& linear, const InvariantKernels& kernels) {
  const Stack& output = linear.output;
  if (output.rows == 0) return;
  const StagedInput input(linear, kernels);
  // Panels that multiply the same input make one list, whichever devices they belong to.
  std::vector<Panel> panels;
  panels.reserve(output.devices * linear.panels.rows);
  std::vector<std::int64_t> ends;
  for (int device = 0; device < output.devices; ++device) {
    add_panels(linear, device, panels);
    if (!input.is_shared() || device == output.devices - 1) ends.push_back(std::ssize(panels));
  }

  // Each thread takes a share of the panels. With few of those, the rows are shared out too.
  const std::int64_t traffic = std::ssize(panels) * linear.panels.row_bytes() * output.rows;
  const int threads = threads_for(traffic);
  const std::int64_t pairs = ceil_div(std::ssize(panels), 2);
  const std::int64_t steps = ceil_div(output.rows, kernels::cpu::kRowStep);
  const auto bands =
      static_cast<int>(std::clamp<std::int64_t>(threads / (pairs / 4 + 1), 1, steps));
  const int shares = threads / bands;
  // The rows of a block stay in the cache while all panels pass. It is whole tiles of any kernel.
  constexpr std::int64_t kBlockBytes = 384 << 10;
  const std::int64_t block = round_up(kBlockBytes / input.of(0).pitch + 1, 96);

  parallel_for(std::int64_t{bands} * shares, traffic, [&](std::int64_t task) {
    const Range band = chunk_of(steps, bands, static_cast<int>(task / shares));
    const std::int64_t end_row = std::min(band.end * kernels::cpu::kRowStep, output.rows);
    const std::int64_t share = task % shares;
    for (std::int64_t list = 0; list < std::ssize(ends); ++list) {
      const std::int64_t first =
          std::max(pairs * share / shares * 2, list == 0 ? 0 : ends[list - 1]);
      const std::int64_t end = std::min(pairs * (share + 1) / shares * 2, ends[list]);
      for (auto row = band.begin * kernels::cpu::kRowStep; first < end && row < end_row;
           row += block) {
        const Stack& residual = linear.residual.value_or(output);
        kernels.multiply({.input = input.of(list),
                          .inputs = input.inputs(),
                          .first_row = row,
                          .rows = std::min(block, end_row - row),
                          .panels = &panels[first],
                          .panel_count = end - first,
                          .weight_dtype = linear.panels.dtype,
                          .activation = linear.activation,
                          .is_gated = linear.is_gated,
                          .residual = {nullptr, residual.row_bytes(), residual.dtype},
                          .output = {nullptr, output.row_bytes(), output.dtype}});
      }
    }
  });
}

void run(const InvariantEmbedding& embedding) {
  const Stack& output = embedding.output;
  for_each_row(output.devices, output.rows, output.row_bytes(), [&](auto device, auto row) {
    const Span own = *embedding.spans.row_of<Span>(device, 0);
    const std::int64_t id = *embedding.ids.row_of<std::int64_t>(device, row) - own.first;
    const auto unpack_as = [&]<class Bits>(Bits) {
      unpack(embedding.panels.row_of<Bits>(device, id / kPanelOutputs), id % kPanelOutputs,
             output.row_of<Bits>(device, row), output.width);
    };
    if (id < 0 || id >= own.count) {
      std::memset(output.row(device, row), 0, output.row_bytes());
    } else {
      output.dtype == DType::Float32 ? unpack_as(std::uint32_t{}) : unpack_as(std::uint16_t{});
    }
  });
}

void run_rms_norm(const Stack& input, const Stack& weight, float epsilon, const Stack& output,
                  const InvariantKernels& kernels) {
  for_each_row(output.devices, output.rows, output.row_bytes(), [&](auto device, auto row) {
    kernels.rms_norm(input.row(device, row), input.dtype, weight.row(device, 0), weight.dtype,
                     epsilon, output.row(device, row), output.dtype, output.width);
  });
}

void run_log_softmax(const Stack& input, const Stack& output, const InvariantKernels& kernels) {
  for_each_row(output.devices, output.rows, output.row_bytes(), [&](auto device, auto row) {
    kernels.log_softmax(input.row(device, row), input.dtype, output.row(device, row), output.width);
  });
}

void run_argmax(const Stack& input, const Stack& output, const InvariantKernels& kernels) {
  for_each_row(input.devices, input.rows, input.row_bytes(), [&](auto device, auto row) {
    *output.row_of<std::int64_t>(device, row) =
        kernels.argmax(input.row(device, row), input.dtype, input.width);
  });
}

void run(const InvariantAttention& attention, const InvariantKernels& kernels) {
  AttentionCall(attention, kernels).run();
}

}  // namespace ttnn_ccl::cpu
