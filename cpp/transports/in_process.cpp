// A mesh in one process needs no help to reach its devices, so its kernels are its transport.
#include "core/error.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"
#include "transports/transports.hpp"

namespace ttnn_ccl {

std::shared_ptr<Transport> make_in_process_transport(int devices, const std::vector<int>& gpus,
                                                     Execution execution,
                                                     std::chrono::milliseconds timeout) {
  const bool tiled = execution == Execution::Tiled;
  if (gpus.empty()) {
    return tiled ? cpu::make_tiled_transport() : cpu::make_concurrent_transport(timeout);
  }
  if (tiled && gpus.size() > 1) {
    fail("open_mesh_device: tiled execution needs all devices on one GPU; use concurrent");
  }
  return tiled ? cuda::make_tiled_transport(gpus.front())
               : cuda::make_concurrent_transport(gpus, devices, timeout);
}

}  // namespace ttnn_ccl
