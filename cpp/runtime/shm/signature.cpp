#include "runtime/shm/signature.hpp"

#include <ostream>

namespace ttnn_ccl::shm {

Signature::Signature(std::string_view name) { name.copy(op.data(), op.size() - 1); }

Signature Signature::of(const Launch& launch) {
  const ProgramKey& key = launch.program->key();
  Signature signature(launch.name);
  const auto mix = [&](auto... values) {
    constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
    std::uint64_t& hash = signature.layout;
    ((hash = (hash ^ hash >> 32 ^ static_cast<std::uint64_t>(values)) * kOdd), ...);
  };
  mix(key.algorithm, key.lanes, key.receiver, launch.groups.axes, launch.groups.size);
  signature.count = 0;
  for (const Chunk& chunk : launch.chunks) {
    signature.count += chunk.count;
    mix(chunk.count, chunk.input.run, chunk.output.run);
  }
  for (const Epilogue& device : launch.epilogues) mix(device.width);
  signature.dtype = launch.dtype;
  signature.on_gpu = launch.gpu.has_value();
  if (key.collective == Collective::AllReduce || key.collective == Collective::ReduceScatter) {
    signature.reduction = launch.op;
  }
  if (key.collective == Collective::Broadcast || key.collective == Collective::PointToPoint) {
    signature.root = static_cast<std::int16_t>(key.sender);
  }
  return signature;
}

std::ostream& operator<<(std::ostream& out, const Signature& signature) {
  out << signature.op.data() << '(';
  if (!signature.dtype) return out << ')';
  if (signature.count >= 0) out << signature.count << " x ";
  out << *signature.dtype;
  if (signature.reduction) out << ", " << *signature.reduction;
  if (signature.root >= 0) out << ", root " << signature.root;
  return out << (signature.on_gpu ? ", on a GPU)" : ", on the CPU)");
}

}  // namespace ttnn_ccl::shm
