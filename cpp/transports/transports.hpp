// The transports that a mesh can have. runtime/transport.hpp says what each must do.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/shm/group.hpp"
#include "runtime/transport.hpp"

namespace ttnn_ccl {

/// For `devices` in this process. `gpus` is as in MeshOptions.
std::shared_ptr<Transport> make_in_process_transport(int devices, const std::vector<int>& gpus,
                                                     Execution execution,
                                                     std::chrono::milliseconds timeout);

/// For the processes of one host: shared memory for CPU tensors, and CUDA IPC for GPU tensors.
/// `descriptor` is of a Segment of Group::segment_bytes(), and is taken over.
std::shared_ptr<Transport> make_shared_memory_transport(int descriptor, shm::GroupOptions options);

/// One direction of an all-to-all. Its buffer holds a message for each rank, one after another.
struct Messages {
  Words bytes;  ///< By rank.
  /// The buffer, if the caller has it in the host's memory. Else the network provides one, and
  /// `visit` writes what is to be sent, or reads what has come.
  std::byte* buffer = nullptr;
  std::function<void(std::byte* buffer)> visit{};
};

/// Moves bytes between all processes, as gloo and NCCL do. The buffers are on `gpu`, if there is
/// one. The move is then queued on the launch's stream, between the work of the two visits.
using Network =
    std::function<void(std::optional<int> gpu, const Messages& sent, const Messages& received)>;

/// For processes on any hosts. `network` moves the bytes, and our kernels do all arithmetic.
std::shared_ptr<Transport> make_network_transport(Membership membership, Network network);

/// Adds to `inner` what holds for every transport between processes. See guarded.cpp.
std::shared_ptr<Transport> guarded(Membership membership, std::unique_ptr<Transport> inner);

}  // namespace ttnn_ccl
