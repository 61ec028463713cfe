#include "program/printer.hpp"

#include <array>
#include <map>
#include <ostream>
#include <utility>

namespace ttnn_ccl {
namespace {

template <class Item>
void print_list(std::ostream& out, const std::vector<Item>& items, const char* separator) {
  for (const Item& item : items) out << (&item == items.data() ? "" : separator) << item;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Collective collective) {
  constexpr std::array kNames{"all_gather", "reduce_scatter", "all_reduce",
                              "all_to_all", "broadcast",      "point_to_point"};
  return out << kNames[static_cast<int>(collective)];
}

std::ostream& operator<<(std::ostream& out, const ProgramKey& key) {
  constexpr std::array kNames{"ring", "line", "direct", "one-shot"};
  const bool two_shot =
      key.collective == Collective::AllReduce && key.algorithm == Algorithm::Direct;
  return out << (two_shot ? "two-shot" : kNames[static_cast<int>(key.algorithm)]) << ' '
             << key.collective << " on " << key.size << (key.size == 1 ? " rank" : " ranks");
}

std::ostream& operator<<(std::ostream& out, const Location& location) {
  constexpr std::array kNames{"input", "output", "slot", "partial"};
  out << kNames[static_cast<int>(location.buffer)];
  return location.is_slot() ? out << location.slot << '@' << location.rank : out;
}

std::ostream& operator<<(std::ostream& out, const Step& step) {
  if (step.kind != Step::Kind::Reduce) {
    out << (step.kind == Step::Kind::Signal ? "signal " : "wait   ");
    print_list(out, step.peers, ", ");
    return out;
  }
  out << (step.sources.size() == 1 ? "copy   " : "reduce ") << "chunk " << step.chunk << ": ";
  print_list(out, step.sources, " + ");
  out << " -> ";
  print_list(out, step.destinations, ", ");
  return out;
}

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
      if (step.kind != Step::Kind::Signal) continue;
      for (const int peer : step.peers) ++link(rank, peer).signals;
    }
  }
  std::vector<LinkTraffic> result;
  result.reserve(links.size());
  for (auto& entry : links) result.push_back(std::move(entry.second));
  return result;
}

}  // namespace ttnn_ccl
