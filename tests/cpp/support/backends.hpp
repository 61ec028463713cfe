#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cpu/isa.hpp"
#include "runtime/cuda/cuda.hpp"
#include "tests/cpp/support/harness.hpp"
#include "tests/cpp/support/intercept.hpp"

namespace ttnn_ccl::test {

/// One way to run the ops.
struct Backend {
  std::string name;
  MeshOptions options;
  const kernels::cpu::KernelSet* kernels = nullptr;
  bool lists_gpus = false;  ///< Names the GPU once for each device, as a mesh over several does.

  bool on_gpu() const { return !options.gpus.empty(); }

  friend std::ostream& operator<<(std::ostream& out, const Backend& backend) {
    return out << backend.name;
  }
};

inline std::vector<Backend> all_backends() {
  const MeshOptions concurrent_gpu{
      .gpus = {0}, .execution = Execution::Concurrent, .timeout = std::chrono::seconds(5)};
  std::vector<Backend> backends{
      {"cuda_tiled", {.gpus = {0}}},
      {"cuda_concurrent", concurrent_gpu},
      {.name = "cuda_streams", .options = concurrent_gpu, .lists_gpus = true}};
  for (const auto* kernels : cpu::runnable_kernels()) {
    const std::string isa = kernels->name;
    backends.push_back({isa + "_tiled", {.execution = Execution::Tiled}, kernels});
    backends.push_back({isa + "_concurrent", {.execution = Execution::Concurrent}, kernels});
  }
  return backends;
}

/// A test that runs on each of all_backends().
class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (!GetParam().on_gpu()) {
      use_kernels(GetParam().kernels);
    } else if (const std::string reason = cuda::why_unusable(); !reason.empty()) {
      GTEST_SKIP() << reason;
    }
  }
  void TearDown() override { use_kernels(nullptr); }

  static Mesh open(MeshShape shape) {
    MeshOptions options = GetParam().options;
    if (GetParam().lists_gpus) options.gpus.assign(shape.size(), 0);
    return MeshDevice::open(std::move(shape), std::move(options));
  }
};

}  // namespace ttnn_ccl::test
