#include "program/symbols.hpp"

#include <utility>

namespace ttnn_ccl {

Symbols::Symbols(int group_size) : group_size_(group_size), nodes_(group_size) {
  for (int rank = 0; rank < group_size; ++rank) nodes_[rank].ranks.set(rank);
}

Symbols::Symbol Symbols::combine(Symbol left, Symbol right) {
  const auto key = static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint64_t>(right);
  const auto [entry, is_new] = combinations_.try_emplace(key, static_cast<Symbol>(nodes_.size()));
  if (is_new) nodes_.push_back({ranks(left) | ranks(right), left});
  return entry->second;
}

Symbols::Symbol Symbols::tree(std::vector<Symbol> values) {
  for (std::size_t width = 1; width < values.size(); width *= 2) {
    for (std::size_t i = 0; i + width < values.size(); i += 2 * width) {
      values[i] = combine(values[i], values[i + width]);
    }
  }
  return values.front();
}

Symbols::Symbol Symbols::evaluate(const Flow& flow) {
  std::vector<Symbol> sources(flow.sources);
  for (int i = 0; i < flow.sources; ++i) sources[i] = input(flow.source_rank(i, group_size_));
  if (flow.order == Order::Tree) return tree(std::move(sources));

  const auto chain = [&](int begin, int end) {
    Symbol value = sources[begin];
    for (int i = begin + 1; i < end; ++i) value = combine(value, sources[i]);
    return value;
  };
  const Symbol rising = chain(0, flow.rising);
  return flow.rising == flow.sources ? rising : combine(rising, chain(flow.rising, flow.sources));
}

std::optional<Flow> Symbols::as_flow(Symbol value) {
  const auto count = [&](Symbol symbol) {
    return static_cast<std::int16_t>(ranks(symbol).count());
  };
  Symbol leftmost = value;
  while (nodes_[leftmost].left >= 0) leftmost = nodes_[leftmost].left;

  Flow flow{.first = static_cast<std::int16_t>(leftmost),
            .rising = count(value),
            .sources = count(value)};
  if (evaluate(flow) == value) return flow;
  flow.order = Order::Chains;
  if (evaluate(flow) == value) return flow;
  flow.rising = count(nodes_[value].left);
  if (evaluate(flow) == value) return flow;
  return std::nullopt;
}

}  // namespace ttnn_ccl
