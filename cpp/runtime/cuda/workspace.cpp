#include "runtime/cuda/workspace.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "runtime/cuda/peers.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::FlatOperand;
using kernels::cuda::FlatStep;
using kernels::cuda::LaneMemory;

/// Copies `contents`, or zeros if null, and waits for that alone: not for the caller's streams.
void fill(int gpu, void* to, const void* contents, std::int64_t bytes) {
  const DeviceGuard guard(gpu);
  const OutsideCapture outside;
  const auto stream = make_stream();
  check(contents == nullptr ? cudaMemsetAsync(to, 0, bytes, stream.get())
                            : cudaMemcpyAsync(to, contents, bytes, cudaMemcpyDefault, stream.get()),
        "setting up a workspace");
  check(cudaStreamSynchronize(stream.get()), "setting up a workspace");
}

void enable_peer_access(int gpu, int peer) {
  int possible = 0;
  check(cudaDeviceCanAccessPeer(&possible, gpu, peer), "asking for peer access");
  if (possible == 0) {
    fail("cuda:", gpu, " has no peer access to cuda:", peer,
         "; put the mesh on one GPU, or on GPUs that NVLink or one PCIe root joins");
  }
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
  if (status == cudaErrorPeerAccessAlreadyEnabled) {
    cudaGetLastError();
  } else {
    check(status, "enabling peer access");
  }
}

struct Tables {
  std::vector<FlatStep> steps;
  std::vector<FlatOperand> operands;
  std::vector<std::uint32_t> first_steps{0};

  void add_rank(const std::vector<Step>& own, int group_size) {
    std::vector<std::uint16_t> signals(group_size);
    std::vector<std::uint16_t> waits(group_size);
    for (const Step& step : own) {
      steps.push_back(
          {.kind = step.kind,
           .chunk = static_cast<std::uint16_t>(step.chunk),
           .sources = static_cast<std::uint16_t>(step.sources.size() + step.peers.size()),
           .destinations = static_cast<std::uint16_t>(step.destinations.size()),
           .first_operand = static_cast<std::uint32_t>(operands.size()),
           .stage_steps = 0});
      for (const Location& at : step.sources) add_operand(at.buffer, at.rank, at.slot);
      for (const Location& at : step.destinations) add_operand(at.buffer, at.rank, at.slot);
      auto& counts = step.kind == Step::Kind::Signal ? signals : waits;
      for (const int peer : step.peers) add_operand({}, peer, ++counts[peer]);
    }
    std::uint32_t run = 0;
    for (auto i = steps.size(); i-- > first_steps.back();) {
      steps[i].stage_steps = run = steps[i].kind == Step::Kind::Reduce ? run + 1 : 0;
    }
    first_steps.push_back(steps.size());
  }

  void add_operand(Buffer buffer, int rank, int index) {
    operands.push_back(
        {buffer, static_cast<std::uint8_t>(rank), static_cast<std::uint16_t>(index)});
  }
};

}  // namespace

Workspace::Workspace(std::vector<int> gpus, Peers* peers) : gpus_(std::move(gpus)), peers_(peers) {
  const OutsideCapture outside;
  const std::set<int> distinct(gpus_.begin(), gpus_.end());
  for (const int gpu : distinct) require_usable(gpu);
  for (const int gpu : distinct) {
    const DeviceGuard guard(gpu);
    for (const int peer : distinct) {
      if (peer != gpu) enable_peer_access(gpu, peer);
    }
    int blocks = kMaxDevices;
    check(kernels::cuda::limit_to_collective_occupancy(blocks), "loading the kernels");
    check(kernels::cuda::limit_to_fused_occupancy(blocks), "loading the kernels");
    blocks *= require_usable(gpu).multiprocessors;
    const auto sharers = static_cast<int>(std::ranges::count(gpus_, gpu));
    if (sharers > blocks) {
      fail("open_mesh_device: cuda:", gpu, " cannot run ", sharers,
           " devices at once; use at most ", blocks, ", or tiled execution");
    }
    max_lanes_ = std::min(max_lanes_, blocks / std::max(sharers, 1));
  }

  status_ = std::static_pointer_cast<kernels::cuda::Status>(
      allocate_mapped(gpus_.front(), sizeof *status_));
}

std::byte* Workspace::keep(int gpu, std::int64_t bytes, const void* contents) {
  std::byte* data = allocations_.emplace_back(allocate(gpu, bytes)).get();
  fill(gpu, data, contents, bytes);
  return data;
}

const std::vector<LaneMemory*>& Workspace::lanes(AxisSet axes) {
  if (const auto found = lanes_.find(axes); found != lanes_.end()) return found->second;
  const auto bytes = static_cast<std::int64_t>(max_lanes_ * sizeof(LaneMemory));
  std::vector<std::byte*> memories;
  memories.reserve(gpus_.size());
  for (const int gpu : gpus_) memories.push_back(keep(gpu, bytes, nullptr));
  if (peers_ != nullptr) memories = peers_->share(memories.front(), bytes);
  std::vector<LaneMemory*> made(memories.size());
  std::ranges::transform(memories, made.begin(),
                         [](std::byte* memory) { return reinterpret_cast<LaneMemory*>(memory); });
  return lanes_[axes] = std::move(made);
}

const kernels::cuda::FlatProgram& Workspace::program(int gpu, const VerifiedProgram& program) {
  ProgramKey key = program.key();
  key.lanes = 1;  // All lanes have the same steps.
  if (const auto found = programs_.find({gpu, key}); found != programs_.end()) return found->second;

  Tables tables;
  for (const auto& own : program.program().steps) tables.add_rank(own, key.size);
  const auto upload = [&]<class Entry>(const std::vector<Entry>& entries) {
    return reinterpret_cast<const Entry*>(
        keep(gpu, entries.size() * sizeof(Entry), entries.data()));
  };
  const kernels::cuda::FlatProgram flat{upload(tables.steps), upload(tables.operands),
                                        upload(tables.first_steps)};
  return programs_[{gpu, key}] = flat;
}

void Workspace::reset() {
  const auto bytes = static_cast<std::int64_t>(max_lanes_ * sizeof(LaneMemory));
  for (const auto& [axes, by_device] : lanes_) {
    for (std::size_t i = 0; i < gpus_.size(); ++i) fill(gpus_[i], by_device[i], nullptr, bytes);
  }
  *status_ = {};
}

}  // namespace ttnn_ccl::cuda
