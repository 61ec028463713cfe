#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "harness.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cuda/cuda.hpp"

namespace ttnn_ccl::test {

/// One way to run the ops.
struct Backend {
  std::string name;
  MeshOptions options;
  std::string isa{};

  friend std::ostream& operator<<(std::ostream& out, const Backend& backend) {
    return out << backend.name;
  }
};

inline std::vector<Backend> all_backends() {
  std::vector<Backend> backends{{"cuda_tiled", {.gpus = {0}}}};
  for (const std::string& isa : cpu::available_isas()) {
    backends.push_back({isa + "_tiled", {.execution = Execution::Tiled}, isa});
    backends.push_back({isa + "_concurrent", {.execution = Execution::Concurrent}, isa});
  }
  return backends;
}

/// A test that runs on each of all_backends().
class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (GetParam().options.gpus.empty()) {
      cpu::select_isa(GetParam().isa);
    } else if (const std::string reason = cuda::why_unusable(); !reason.empty()) {
      GTEST_SKIP() << reason;
    }
  }
  void TearDown() override { cpu::select_isa(previous_isa_); }

  static Mesh open(MeshShape shape) {
    return MeshDevice::open(std::move(shape), GetParam().options);
  }

 private:
  std::string previous_isa_ = cpu::active_kernels().name;
};

}  // namespace ttnn_ccl::test
