#include "ops/tensor.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/error.hpp"
#include "runtime/cpu/memory.hpp"
#include "runtime/cuda/cuda.hpp"

namespace ttnn_ccl {
namespace {

void check_shapes(const MeshDevice& mesh, const ShardShapes& shapes) {
  if (!shapes.is_uniform() && std::ssize(shapes.distinct()) != mesh.size()) {
    fail("tensor: ", shapes.distinct().size(), " shapes for a ", mesh.shape(), " mesh; give 1 or ",
         mesh.size());
  }
  for (const Shape& shape : shapes.distinct()) {
    if (std::ranges::any_of(shape, [](std::int64_t dim) { return dim < 0; })) {
      fail("tensor: shape ", to_string(shape), " has a negative size");
    }
    // Even an empty tensor's sizes must add up over a group without overflow.
    if (std::ranges::any_of(shape,
                            [](std::int64_t dim) { return dim > INT64_MAX / kMaxDevices; })) {
      fail<OutOfMemoryError>("out of memory: shape ", to_string(shape), " is too large to count");
    }
  }
}

}  // namespace

ShardShapes::ShardShapes(std::vector<Shape> shapes) {
  if (shapes.empty()) fail("tensor: no shapes; give one, or one for each device");
  if (std::ranges::count(shapes, shapes.front()) == std::ssize(shapes)) {
    common_ = std::move(shapes.front());
  } else {
    each_ = std::move(shapes);
  }
}

struct Tensor::State {
  std::shared_ptr<MeshDevice> mesh;
  DType dtype;
  ShardShapes shapes;
  std::vector<std::byte*> shards;
  std::shared_ptr<void> owner;
  std::int64_t first_bytes = byte_size(shapes[0], dtype);
  bool allocated = true;
  std::atomic<AxisSet> replicated = 0;
  std::mutex mutex{};  // Guards `owner` and `allocated`.
};

Tensor Tensor::empty(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes) {
  mesh->check_open("tensor");
  check_shapes(*mesh, shapes);
  const Range own = mesh->own_devices();
  const int sharers = mesh->gpus().size() > 1 ? 1 : static_cast<int>(own.size());
  const auto pitch_of = [&](int device) {
    return cpu::shard_pitch(byte_size(shapes[device], dtype));
  };
  const auto pitch = [&, first = pitch_of(0)](int device) {
    return shapes.is_uniform() ? first : pitch_of(device);
  };

  std::vector<std::byte*> shards(mesh->size());
  std::shared_ptr<void> owner;
  for (auto first = static_cast<int>(own.begin); first < own.end; first += sharers) {
    std::int64_t total = 0;
    for (int device = first; device < first + sharers; ++device) total += pitch(device);
    const auto gpu = mesh->gpu_of(first);
    std::shared_ptr<void> memory = gpu ? cuda::allocate(*gpu, total) : cpu::allocate(total);
    auto* next = static_cast<std::byte*>(memory.get());
    using Chain = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;
    owner =
        owner ? std::make_shared<Chain>(std::move(owner), std::move(memory)) : std::move(memory);
    for (int device = first; device < first + sharers; next += pitch(device++)) {
      shards[device] = next;
    }
  }
  return borrow(std::move(mesh), dtype, std::move(shapes), std::move(shards), std::move(owner));
}

Tensor Tensor::borrow(std::shared_ptr<MeshDevice> mesh, DType dtype, ShardShapes shapes,
                      std::vector<std::byte*> shards, std::shared_ptr<void> owner) {
  check_shapes(*mesh, shapes);
  if (std::ssize(shards) != mesh->size()) {
    fail("tensor: ", shards.size(), " shards for a ", mesh->shape(), " mesh; give ", mesh->size());
  }
  const std::intptr_t misalignment = std::min(element_size(dtype), 8) - 1;
  for (int device = 0; device < mesh->size(); ++device) {
    if ((reinterpret_cast<std::intptr_t>(shards[device]) & misalignment) != 0) {
      fail("tensor: the shard of device ", device, " is not aligned to its elements; clone it");
    }
  }
  return Tensor(std::make_shared<State>(std::move(mesh), dtype, std::move(shapes),
                                        std::move(shards), std::move(owner)));
}

const std::shared_ptr<MeshDevice>& Tensor::mesh() const { return state_->mesh; }
DType Tensor::dtype() const { return state_->dtype; }
const ShardShapes& Tensor::shapes() const { return state_->shapes; }
std::byte* Tensor::data(int device) const { return state_->shards[device]; }
AxisSet Tensor::replicated() const { return state_->replicated.load(std::memory_order_relaxed); }

std::int64_t Tensor::bytes(int device) const {
  return shapes().is_uniform() ? state_->first_bytes : byte_size(shape(device), dtype());
}

void Tensor::set_replicated(AxisSet axes) const {
  state_->replicated.store(axes, std::memory_order_relaxed);
}

std::shared_ptr<void> Tensor::pin(std::string_view op) const {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->allocated) {
    fail(op, ": the tensor of shape ", to_string(shape()), " was deallocated");
  }
  return state_->owner;
}

void Tensor::deallocate() const {
  const std::scoped_lock lock(state_->mutex);
  state_->allocated = false;
  state_->owner.reset();
}

bool Tensor::is_allocated() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->allocated && state_->mesh->is_open();
}

void Tensor::copy(std::string_view op, int device, std::size_t size, const auto& endpoints) const {
  mesh()->check_open(op);
  const auto pinned = pin(op);
  if (device < 0 || device >= mesh()->size()) {
    fail(op, ": device ", device, " is out of range; use 0 to ", mesh()->size() - 1);
  }
  if (!mesh()->holds(device)) fail(op, ": device ", device, " is in another process");
  if (std::cmp_not_equal(size, bytes(device))) {
    fail(op, ": ", size, " bytes for a shard of ", bytes(device), "; give the whole shard");
  }
  if (size == 0) return;
  const auto [to, from] = endpoints(data(device));
  if (const auto gpu = mesh()->gpu_of(device)) {
    mesh()->synchronize();
    cuda::copy(*gpu, to, from, bytes(device));
  } else {
    std::memcpy(to, from, size);
  }
}

void Tensor::write(int device, std::span<const std::byte> from) const {
  copy("write", device, from.size(), [&](std::byte* at) { return std::pair(at, from.data()); });
  set_replicated(0);
}

void Tensor::read(int device, std::span<std::byte> to) const {
  copy("read", device, to.size(), [&](std::byte* at) { return std::pair(to.data(), at); });
}

}  // namespace ttnn_ccl
