// Programs as plain Python data, for `ttnn-ccl show`.
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/torch.hpp"
#include "core/error.hpp"
#include "ops/collectives.hpp"
#include "program/traffic.hpp"

namespace ttnn_ccl::bindings {
namespace {

/// The verified program that a call on one group would run, for a full tensor of `count` elements.
/// A sender is the first rank, and a receiver the last.
py::dict describe(int collective, int topology, int strategy, std::int64_t group_size,
                  std::int64_t count, std::int64_t element_bytes, bool zero_copy) {
  ProgramKey key{.collective = static_cast<Collective>(collective),
                 .algorithm = algorithm_for(static_cast<Topology>(topology)),
                 .size = MeshShape{group_size}.size()};
  key.receiver = key.size - 1;
  std::vector<Chunk> cuts;
  if (key.collective == Collective::AllReduce) {
    key.algorithm = all_reduce_algorithm(static_cast<Topology>(topology),
                                         static_cast<AllReduceStrategy>(strategy), key.size,
                                         count * element_bytes);
    cut_flat({0, count}, chunk_count(key), cuts);
  } else {
    const int parts = std::min(chunk_count(key), key.size);
    for (int chunk = 0; chunk < chunk_count(key); ++chunk) {
      cuts.push_back({chunk_of(count, parts, chunk % parts).size(), {}, {}});
    }
  }
  if (zero_copy && !has_zero_copy_form(key.algorithm)) {
    fail("show: ", key,
         " is always staged; --zero-copy needs direct links, and two-shot for all_reduce");
  }
  key.zero_copy = zero_copy;
  const VerifiedProgram verified(build_program(key));

  std::vector<std::vector<std::string>> steps;
  for (const auto& own_steps : verified.program().steps) {
    steps.emplace_back();
    for (const Step& step : own_steps) steps.back().push_back(concat(step));
  }
  const auto elements = [&](const std::vector<int>& chunks) {
    std::int64_t total = 0;
    for (const int chunk : chunks) total += cuts[chunk].count;
    return total;
  };
  using py::literals::operator""_a;
  py::list links;
  for (const LinkTraffic& link : link_traffic(verified.program())) {
    links.append(py::dict("sender"_a = link.from, "receiver"_a = link.to,
                          "signals"_a = link.signals,
                          "transfers"_a = link.staged_chunks.size() + link.partial_chunks.size(),
                          "elements"_a = elements(link.staged_chunks),
                          "partial_elements"_a = elements(link.partial_chunks)));
  }
  return py::dict("title"_a = concat(key), "slots"_a = verified.program().slots, "steps"_a = steps,
                  "links"_a = links);
}

}  // namespace

void bind_programs(py::module_& module) {
  module.attr("MAX_DEVICES") = kMaxDevices;
  module.attr("MAX_LINKS") = kMaxLinks;
  module.def("describe_program", &describe);
}

}  // namespace ttnn_ccl::bindings
