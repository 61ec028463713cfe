#include "runtime/cuda/workspace.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "runtime/cuda/pages.hpp"
#include "runtime/cuda/peers.hpp"

namespace ttnn_ccl::cuda {
namespace {

using kernels::cuda::LaneMemory;
using kernels::cuda::Page;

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

/// How many blocks of the kernels with this capacity the current GPU runs at once.
template <int kCapacity>
int resident_blocks(int multiprocessors) {
  int blocks = kMaxDevices;
  check(kernels::cuda::limit_to_collective_occupancy<kCapacity>(blocks), "loading the kernels");
  check(kernels::cuda::limit_to_fused_occupancy<kCapacity>(blocks), "loading the kernels");
  return blocks * multiprocessors;
}

}  // namespace

Workspace::Workspace(std::vector<int> gpus, Peers* peers) : gpus_(std::move(gpus)), peers_(peers) {
  const OutsideCapture outside;
  const std::set<int> distinct(gpus_.begin(), gpus_.end());
  is_crowded_ = gpus_.size() > kernels::cuda::kSmallMesh;
  for (const int gpu : distinct) {
    is_crowded_ |= std::ranges::count(gpus_, gpu) > require_usable(gpu).multiprocessors;
  }
  for (const int gpu : distinct) {
    const DeviceGuard guard(gpu);
    for (const int peer : distinct) {
      if (peer != gpu) enable_peer_access(gpu, peer);
    }
    const int multiprocessors = require_usable(gpu).multiprocessors;
    int blocks = resident_blocks<kernels::cuda::kLargeMesh>(multiprocessors);
    if (!is_crowded_) {
      blocks = std::min(blocks, resident_blocks<kernels::cuda::kSmallMesh>(multiprocessors));
    }
    const auto sharers = static_cast<int>(std::ranges::count(gpus_, gpu));
    if (sharers > blocks) {
      fail("open_mesh_device: cuda:", gpu, " cannot run ", sharers,
           " devices at once; use at most ", blocks, ", or tiled execution");
    }
    // A device with a GPU of its own leaves half of it free. Two meshes can then wait side by side,
    // in whichever order each GPU has started their kernels.
    max_lanes_ = std::clamp(blocks / std::max(sharers, 2), 1, max_lanes_);
  }
  if (peers_ != nullptr) max_lanes_ = peers_->least(staging_lanes());

  status_ = std::static_pointer_cast<kernels::cuda::Status>(
      allocate_mapped(gpus_.front(), sizeof *status_));
}

int Workspace::slot_set_bytes() const {
  constexpr int kSetBytesOfAllLanes = 8 << 20;
  constexpr int kMaxSetBytes = 512 << 10;
  return std::min(kSetBytesOfAllLanes / staging_lanes() / 1024 * 1024, kMaxSetBytes);
}

std::int64_t Workspace::bytes_per_device() const {
  return max_lanes_ * std::int64_t{sizeof(LaneMemory)} +
         std::int64_t{2} * staging_lanes() * slot_set_bytes();
}

std::byte* Workspace::keep(int gpu, std::int64_t bytes, const void* contents) {
  std::byte* data = allocations_.emplace_back(allocate(gpu, bytes)).get();
  fill(gpu, data, contents, bytes);
  return data;
}

const std::vector<LaneMemory*>& Workspace::lanes(AxisSet axes) {
  if (const auto found = lanes_.find(axes); found != lanes_.end()) return found->second;
  const std::int64_t bytes = bytes_per_device();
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

  const PagedProgram paged(program.program());
  const auto bytes = std::as_bytes(std::span(paged.pages));
  const auto* pages = reinterpret_cast<const Page*>(keep(gpu, std::ssize(bytes), bytes.data()));
  return programs_[{gpu, key}] = {pages, paged.pages_per_rank, paged.most_steps,
                                  paged.most_operands};
}

void Workspace::reset() {
  const std::int64_t bytes = bytes_per_device();
  for (const auto& [axes, by_device] : lanes_) {
    for (std::size_t i = 0; i < gpus_.size(); ++i) fill(gpus_[i], by_device[i], nullptr, bytes);
  }
  *status_ = {};
}

}  // namespace ttnn_ccl::cuda
