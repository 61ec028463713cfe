#include "runtime/cpu/product.hpp"

#include <numeric>

#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/threads.hpp"

namespace ttnn_ccl::cpu {

void run(const Products& products) {
  const kernels::cpu::Product& first = products.first;
  const auto multiply = active_kernels().multiply;
  const std::int64_t traffic = products.devices * first.rows * first.row_bytes;
  const int threads = threads_for(traffic);
  // As few parts of a matrix as give every thread an equal share.
  const auto parts = static_cast<int>(threads / std::gcd(products.devices, threads));
  parallel_for(products.devices * parts, traffic, [&](std::int64_t task) {
    const std::int64_t device = task / parts;
    const Range rows = chunk_of(first.rows, parts, static_cast<int>(task % parts));
    kernels::cpu::Product part = first;
    part.matrix += device * products.matrix_pitch + rows.begin * first.row_bytes;
    part.vectors += device * products.vector_pitch;
    part.results += device * first.vector_count * first.result_stride + rows.begin;
    part.rows = rows.size();
    multiply(part);
  });
}

}  // namespace ttnn_ccl::cpu
