#include "runtime/cuda/launcher.hpp"

#include <algorithm>
#include <ranges>

namespace ttnn_ccl::cuda {
namespace {

// A GPU has eight hardware queues by default. More streams than that may wait for each other.
constexpr std::size_t kMaxLaunchesOnAGpu = 8;

constexpr const char* kDoing = "ordering a collective's streams";

}  // namespace

Launcher::Launcher(const std::vector<int>& gpus, int devices) {
  const OutsideCapture outside;
  for (int device = 0; device < devices; ++device) {
    const int gpu = gpus[gpus.size() == 1 ? 0 : device];
    if (std::ranges::count(sites_, gpu, &Site::gpu) == 0) sites_.push_back({gpu});
    Site& site = *std::ranges::find(sites_, gpu, &Site::gpu);
    if (gpus.size() > 1) site.apart.push_back({device, 1});
    if (site.together.empty() ||
        site.together.back().first_device + site.together.back().devices != device) {
      site.together.push_back({device, 0});
    }
    ++site.together.back().devices;
  }
  for (Site& site : sites_) {
    const DeviceGuard guard(site.gpu);
    if (sites_.size() > 1 || site.apart.size() > kMaxLaunchesOnAGpu) site.apart.clear();
    site.hopper = runs_hopper_code(site.gpu);
    site.forked = make_event();
    site.finished = make_event();
    for (auto* parts : {&site.apart, &site.together}) {
      for (std::size_t i = 1; i < parts->size(); ++i) {
        (*parts)[i].side_stream = make_stream();
        (*parts)[i].joined = make_event();
      }
    }
  }
}

void Launcher::launch(std::span<const Stream> streams, const Start& start) {
  struct Started {
    Site& site;
    cudaStream_t stream;
    bool capturing;
    std::span<const Part> forks;
  };
  const std::scoped_lock lock(launch_mutex());
  std::vector<Started> started;
  for (Site& site : sites_) {
    const DeviceGuard guard(site.gpu);
    auto* const stream = static_cast<cudaStream_t>(streams[site.together.front().first_device]);
    const bool capturing = is_capturing(stream);
    if (!capturing && stream != site.last_stream) {
      check(cudaStreamWaitEvent(stream, site.finished.get()), kDoing);
    }
    // A graph does not promise to run its branches at the same time.
    const std::span<const Part> parts =
        capturing || site.apart.empty() ? site.together : site.apart;
    if (parts.size() > 1) check(cudaEventRecord(site.forked.get(), stream), kDoing);
    for (const Part& part : parts.subspan(1)) {
      check(cudaStreamWaitEvent(part.side_stream.get(), site.forked.get()), kDoing);
    }
    // The caller's stream goes last. Another thread's copy on it could else wait for a kernel that
    // spins, and keep the driver from launching that kernel's peers.
    for (const Part& part : parts | std::views::reverse) {
      start(site.gpu, part.first_device,
            {.lanes = 0,
             .devices = part.devices,
             .cooperative = parts.size() == 1,
             // Blocks that start up early would take the places of a peer's.
             .queue = {part.side_stream ? part.side_stream.get() : stream,
                       site.hopper && parts.size() == 1}});
    }
    started.push_back({site, stream, capturing, parts.subspan(1)});
  }

  // Only now may anything wait for a kernel, or it could hold up a queue with a peer behind it.
  for (auto [site, stream, capturing, forks] : started) {
    const DeviceGuard guard(site.gpu);
    for (const Part& part : forks) {
      check(cudaEventRecord(part.joined.get(), part.side_stream.get()), kDoing);
      check(cudaStreamWaitEvent(stream, part.joined.get()), kDoing);
    }
    if (capturing) continue;
    check(cudaEventRecord(site.finished.get(), stream), kDoing);
    site.last_stream = stream;
  }
}

}  // namespace ttnn_ccl::cuda
