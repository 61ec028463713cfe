// Running an update of a reducer. No device waits for another, so this needs no program.
#pragma once

#include <vector>

#include "core/error.hpp"
#include "core/update.hpp"
#include "runtime/launch.hpp"

namespace ttnn_ccl {

struct Update {
  UpdateRule rule;
  std::vector<Share> shares{};
  std::vector<Total> totals{};
};

[[noreturn]] void fail_bad_index(std::int64_t index, std::int64_t rows, const char* effect);

/// Throws what a GPU has reported, once.
void throw_if_reported(BadIndex& bad);

namespace cpu {

/// Throws unless every entry of the index of every share is a row of the reducer.
void check_indices(const Update& update);

/// An index must have been checked.
void run(const Update& update);

}  // namespace cpu

namespace cuda {

/// Rows whose index is out of range are left out, and reported in `bad_index`.
void run(const Update& update, int gpu, Stream stream, BadIndex* bad_index);

}  // namespace cuda
}  // namespace ttnn_ccl
