#include "program/program.hpp"

#include <cstdlib>

namespace ttnn_ccl {

int chunk_count(const ProgramKey& key) {
  switch (key.collective) {
    case Collective::AllToAll: return key.size * key.size;
    case Collective::Broadcast:
    case Collective::PointToPoint: return 1;
    default: return key.algorithm == Algorithm::OneShot ? 1 : key.size;
  }
}

static Range only(int rank) { return {rank, rank + 1}; }

Range contributors(const ProgramKey& key, int chunk) {
  switch (key.collective) {
    case Collective::AllGather: return only(chunk);
    case Collective::AllToAll: return only(chunk / key.size);
    case Collective::Broadcast:
    case Collective::PointToPoint: return only(key.sender);
    default: return {0, key.size};
  }
}

Range receivers(const ProgramKey& key, int chunk) {
  switch (key.collective) {
    case Collective::ReduceScatter: return only(chunk);
    case Collective::AllToAll: return only(chunk % key.size);
    case Collective::PointToPoint: return only(key.receiver);
    default: return {0, key.size};
  }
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
