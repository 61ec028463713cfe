#include "program/traffic.hpp"

#include <map>
#include <utility>

namespace ttnn_ccl {

std::vector<LinkTraffic> link_traffic(const Program& program) {
  std::map<std::pair<int, int>, LinkTraffic> links;
  const auto link = [&](int from, int to) -> LinkTraffic& {
    return links.try_emplace({from, to}, LinkTraffic{.from = from, .to = to}).first->second;
  };
  const auto count = [&](int from, int to, Buffer buffer, int chunk) {
    if (from == to) return;
    LinkTraffic& traffic = link(from, to);
    (buffer == Buffer::Partial ? traffic.partial_chunks : traffic.staged_chunks).push_back(chunk);
  };
  for (int rank = 0; rank < program.key.size; ++rank) {
    for (const Step& step : program.steps[rank]) {
      for (const Location& from : step.sources) count(from.rank, rank, from.buffer, step.chunk);
      for (const Location& to : step.destinations) count(rank, to.rank, to.buffer, step.chunk);
      if (step.kind != StepKind::Signal) continue;
      for (const int peer : step.peers) ++link(rank, peer).signals;
    }
  }
  std::vector<LinkTraffic> result;
  result.reserve(links.size());
  for (auto& entry : links) result.push_back(std::move(entry.second));
  return result;
}

}  // namespace ttnn_ccl
