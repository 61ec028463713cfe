// The line: a ring without the link from N - 1 to 0. A chunk's arms run to the two ends.
//
//                   hops        chunks from r to r + 1
//   all_gather      N - 1       r + 1
//   reduce_scatter  N - 1       N - 1 - r
//   all_reduce      2 (N - 1)   N
#include "algorithms/algorithms.hpp"
#include "algorithms/path.hpp"

namespace ttnn_ccl {

Program build_line(const ProgramKey& key) {
  return build_path(key, [](int owner) { return owner; });
}

}  // namespace ttnn_ccl
