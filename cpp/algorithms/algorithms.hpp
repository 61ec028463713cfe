#pragma once

#include <cstdint>

#include "program/program.hpp"

namespace ttnn_ccl {

enum class Topology : std::uint8_t { Ring, Linear, Direct };
enum class AllReduceStrategy : std::uint8_t { Auto, OneShot, TwoShot };

Algorithm algorithm_for(Topology topology);

/// `bytes` is the size of one device's input; it matters only to Auto.
Algorithm all_reduce_algorithm(Topology topology, AllReduceStrategy strategy, int group_size,
                               std::int64_t bytes);

/// The program for `key`, not yet verified.
Program build_program(const ProgramKey& key);

Program build_ring(const ProgramKey& key);
Program build_line(const ProgramKey& key);
Program build_direct(const ProgramKey& key);

/// all_to_all, broadcast and point_to_point, on any topology.
Program build_routed(const ProgramKey& key);

/// Any collective, on direct links.
Program build_zero_copy(const ProgramKey& key);

}  // namespace ttnn_ccl
