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

/// A transfer that computes a flow of one group.
class FlowTransfer : public Transfer {
 public:
  FlowTransfer(const Launch& launch, int group, const Flow& flow)
      : Transfer(active_kernels(), launch.dtype,
                 {kernels::make_reduction(launch.dtype, launch.op, launch.groups.size), flow.order,
                  flow.rising}),
        launch_(launch),
        group_(group),
        flow_(flow) {}

  void add_inputs() {
    for (int i = 0; i < flow_.sources; ++i) {
      add_source(Buffer::Input, launch_.input(group_, flow_.source_rank(i, launch_.groups.size)));
    }
  }
  void add_outputs() {
    for (int i = 0; i < flow_.receivers; ++i) {
      add_destination(Buffer::Output, launch_.output(group_, flow_.first_receiver + i));
    }
  }

 private:
  const Launch& launch_;
  int group_;
  Flow flow_;
};

/// Whether this is a gather or a scatter whose chunks take turns in short rows, and reduce alike.
bool is_interleaved(const Launch& launch);
void run_interleaved(const Launch& launch);

}  // namespace ttnn_ccl::cpu
