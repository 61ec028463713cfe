#include "algorithms/algorithms.hpp"
#include "core/error.hpp"

namespace ttnn_ccl {
namespace {

// One-shot saves a stage but has each rank read every input whole. docs/performance.md has the
// curves that cross just above this.
constexpr std::int64_t kOneShotMaxBytesRead = std::int64_t{256} << 10;

}  // namespace

Algorithm algorithm_for(Topology topology) {
  if (topology == Topology::Direct) return Algorithm::Direct;
  return topology == Topology::Ring ? Algorithm::Ring : Algorithm::Line;
}

Algorithm all_reduce_algorithm(Topology topology, AllReduceStrategy strategy, int group_size,
                               std::int64_t bytes) {
  if (topology != Topology::Direct) {
    // A ring or a line is a reduce-scatter and then a gather, which is what two-shot asks for.
    if (strategy != AllReduceStrategy::OneShot) return algorithm_for(topology);
    fail("all_reduce: strategy ONESHOT needs a link between every two devices; ",
         "use Topology.Direct, or strategy AUTO");
  }
  const bool one_shot = strategy == AllReduceStrategy::Auto
                            ? bytes * group_size <= kOneShotMaxBytesRead
                            : strategy == AllReduceStrategy::OneShot;
  return one_shot ? Algorithm::OneShot : Algorithm::Direct;
}

Program build_program(const ProgramKey& key) {
  if (key.zero_copy) return build_zero_copy(key);
  if (key.collective >= Collective::AllToAll) return build_routed(key);
  switch (key.algorithm) {
    case Algorithm::Ring: return build_ring(key);
    case Algorithm::Line: return build_line(key);
    default: return build_direct(key);
  }
}

}  // namespace ttnn_ccl
