// Programs and their parts as text.
#include <array>
#include <ostream>

#include "program/program.hpp"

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
  if (key.zero_copy) out << (key.pulls ? "pulling zero-copy " : "zero-copy ");
  return out << (two_shot ? "two-shot" : kNames[static_cast<int>(key.algorithm)]) << ' '
             << key.collective << " on " << key.size << (key.size == 1 ? " rank" : " ranks");
}

std::ostream& operator<<(std::ostream& out, const Location& location) {
  constexpr std::array kNames{"input", "output", "slot", "partial"};
  out << kNames[static_cast<int>(location.buffer)];
  if (location.is_slot()) out << location.slot;
  return out << '@' << location.rank;
}

std::ostream& operator<<(std::ostream& out, const Step& step) {
  if (step.kind != StepKind::Reduce) {
    out << (step.kind == StepKind::Signal ? "signal " : "wait   ");
    print_list(out, step.peers, ", ");
    return out;
  }
  out << (step.sources.size() == 1 ? "copy   " : "reduce ") << "chunk " << step.chunk << ": ";
  print_list(out, step.sources, " + ");
  out << " -> ";
  print_list(out, step.destinations, ", ");
  return out;
}

}  // namespace ttnn_ccl
