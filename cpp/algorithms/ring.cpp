// The ring: rank r is linked to r - 1 and r + 1, modulo N. Each chunk goes half way round in each
// direction, so that both directions are busy and the longest path has N / 2 hops.
//
//                   hops        chunks on a link, each way
//   all_gather      N / 2       (N - 1) / 2 on average
//   reduce_scatter  N / 2       (N - 1) / 2 on average
//   all_reduce      2 (N / 2)   N - 1
#include "algorithms/algorithms.hpp"
#include "algorithms/path.hpp"

namespace ttnn_ccl {

Program build_ring(const ProgramKey& key) {
  return build_path(key, [&](int /*owner*/) { return key.size / 2; });
}

}  // namespace ttnn_ccl
