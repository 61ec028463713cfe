// What the two kinds of tiles share.
#pragma once

#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/transfer.hpp"
#include "runtime/launch.hpp"

namespace ttnn_ccl::cpu {

/// Beyond this the outputs would not stay in the cache, and reading their old lines is a waste.
inline bool writes_past_cache(const Launch& launch) {
  return launch.traffic >= std::int64_t{24} << 20;
}

/// A transfer that computes a flow. Its lists of buffers have one for each rank of the group.
class FlowTransfer : public Transfer {
 public:
  FlowTransfer(DType dtype, ReduceType op, int ranks, const Flow& flow)
      : Transfer(active_kernels(), dtype,
                 {kernels::make_reduction(dtype, op, ranks), flow.order, flow.rising}),
        flow_(flow) {}

  void add_inputs(std::span<std::byte* const> inputs) {
    const auto ranks = static_cast<int>(inputs.size());
    for (int i = 0; i < flow_.sources; ++i)
      add_source(Buffer::Input, inputs[flow_.source_rank(i, ranks)]);
  }
  void add_outputs(std::span<std::byte* const> outputs) {
    for (std::byte* output : outputs.subspan(flow_.first_receiver, flow_.receivers))
      add_destination(Buffer::Output, output);
  }

 private:
  Flow flow_;
};

/// Whether this is a gather or a scatter whose chunks take turns in short rows, and reduce alike.
bool is_interleaved(const Launch& launch);
void run_interleaved(const Launch& launch);

}  // namespace ttnn_ccl::cpu
