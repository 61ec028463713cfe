#include "program/program.hpp"

#include <cstdlib>

namespace ttnn_ccl {

int chunk_count(const ProgramKey& key) {
  return key.algorithm == Algorithm::OneShot ? 1 : key.size;
}

Range contributors(const ProgramKey& key, int chunk) {
  return key.collective == Collective::AllGather ? Range{chunk, chunk + 1} : Range{0, key.size};
}

Range receivers(const ProgramKey& key, int chunk) {
  return key.collective == Collective::ReduceScatter ? Range{chunk, chunk + 1} : Range{0, key.size};
}

bool linked(const ProgramKey& key, int from, int to) {
  if (to < 0 || to >= key.size || to == from) return false;
  const int distance = std::abs(from - to);
  switch (key.algorithm) {
    case Algorithm::Ring: return distance == 1 || distance == key.size - 1;
    case Algorithm::Line: return distance == 1;
    default: return true;
  }
}

}  // namespace ttnn_ccl
