#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.hpp"

namespace ttnn_ccl::cpu {

/// A product on each of `devices`. Their results follow each other.
struct Products {
  kernels::cpu::Product first;
  std::int64_t devices;
  std::int64_t matrix_pitch;  ///< In bytes, from one device to the next.
  std::int64_t vector_pitch;
};

void run(const Products& products);

}  // namespace ttnn_ccl::cpu
