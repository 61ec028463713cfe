#include "runtime/update.hpp"

#include "kernels/common/atomics.hpp"

namespace ttnn_ccl {

void fail_bad_index(std::int64_t index, std::int64_t rows, const char* effect) {
  fail("update: index ", index, " is out of range for ", rows, " rows; ",
       rows > 0 ? concat("use 0 to ", rows - 1) : "give none", effect);
}

void throw_if_reported(BadIndex& bad) {
  using enum kernels::MemoryOrder;
  if (kernels::atomic_load<Acquire>(bad.is_set) == 0) return;
  kernels::atomic_store<Relaxed>(bad.is_set, 0);
  fail_bad_index(kernels::atomic_load<Relaxed>(bad.index), kernels::atomic_load<Relaxed>(bad.rows),
                 ". An earlier update on the GPU has left such rows out");
}

}  // namespace ttnn_ccl
