#include "bindings/torch_host.hpp"

#include <pybind11/stl.h>

#include <algorithm>

namespace ttnn_ccl::bindings {

static std::string text_of(py::handle object) { return py::str(object); }

dlpack::View TorchHost::dense_view(py::handle tensor, int device, int first_dim, bool is_output) {
  const dlpack::View view = torch::view_of(op_, tensor);
  const auto shard = [&] { return concat(op_, ": ", argument_, "'s shard ", device); };
  const auto gpu = mesh_->gpu_of(device);
  const bool on_cpu = view.device_type == dlpack::DeviceType::Cpu ||
                      view.device_type == dlpack::DeviceType::PinnedHost;
  if (gpu ? torch::gpu_of(view) != gpu : !on_cpu) {
    fail(shard(), " is on ", text_of(tensor.attr("device")), "; it must be on ",
         gpu ? concat("cuda:", *gpu) : "cpu");
  }
  if (!type_) type_ = torch::element_type(tensor, view);
  if (view.dtype != type_->dlpack) {
    fail(shard(), " has dtype ", text_of(tensor.attr("dtype")), "; it must have ",
         text_of(type_->object));
  }
  // A dense copy would hide this from the op's own check.
  if (is_output && overlaps_itself(view)) {
    fail(shard(), " overlaps itself; give each element memory of its own");
  }
  const std::intptr_t misalignment = element_size(type_->core) - 1;
  const bool is_aligned = (reinterpret_cast<std::intptr_t>(data_of(view)) & misalignment) == 0;
  // Only the package makes stacks, and it holds no negation back.
  if (is_aligned && torch::is_dense(tensor, view, first_dim) &&
      (first_dim > 0 || !torch::is_negated(tensor))) {
    return view;
  }
  const Shape shape(view.shape, view.shape + view.rank);
  const py::handle copy = copies_.emplace_back(torch::empty(gpu, *type_, {shape}));
  copy.attr("copy_")(tensor.attr("detach")());
  if (is_output) write_backs_.emplace_back(tensor, copy);
  return torch::view_of(op_, copy);
}

Tensor TorchHost::borrow(py::handle shards, bool is_output) {
  const Range own = mesh_->own_devices();
  const bool is_stack = torch::is_tensor(shards);
  const auto stack =
      is_stack ? dense_view(shards, static_cast<int>(own.begin), 1, is_output) : dlpack::View{};
  const auto items = is_stack ? py::tuple() : shards.cast<py::tuple>();
  const std::int64_t count = stack.rank > 0 ? stack.shape[0] : PyTuple_GET_SIZE(items.ptr());
  if (count != own.size()) {
    fail(op_, ": ", argument_, " has ", count, " shards; ",
         mesh_->own_device() ? "each process gives only its own"
                             : concat("give one for each of the ", own.size(), " devices"));
  }

  std::vector<std::byte*> addresses(mesh_->size());
  if (stack.data != nullptr) {
    const std::int64_t pitch = stack.strides[0] * element_size(type_.value().core);
    for (int i = 0; i < count; ++i) addresses[own.begin + i] = data_of(stack) + i * pitch;
  }
  std::vector<Shape> each;
  each.reserve(items.size());
  for (auto device = static_cast<int>(own.begin); const py::handle item : items) {
    const dlpack::View view = dense_view(item, device, 0, is_output);
    addresses[device++] = data_of(view);
    each.emplace_back(view.shape, view.shape + view.rank);
  }
  const DType dtype = type_.value().core;
  ShardShapes shapes = is_stack ? ShardShapes(Shape(stack.shape + 1, stack.shape + stack.rank))
                                : ShardShapes(std::move(each));
  // What goes with an input of equal shards is equal too, or else its own rank refuses it.
  if (mesh_->own_device() && (is_output || !has_equal_shards_)) {
    shapes = ShardShapes(mesh_->exchange(op_, dtype, shapes[0], *this));
  }
  return Tensor::borrow(mesh_, dtype, std::move(shapes), std::move(addresses));
}

Tensor TorchHost::input(py::handle shards, const char* name) {
  type_.reset();
  argument_ = name;
  Tensor tensor = borrow(shards, false);
  if (!std::exchange(has_input_, true)) has_equal_shards_ = tensor.shapes().is_uniform();
  return tensor;
}

Tensor TorchHost::output(py::handle shards) {
  argument_ = "output_tensor";
  return results_.emplace_back(borrow(shards, true), py::reinterpret_borrow<py::object>(shards))
      .first;
}

py::object TorchHost::finish(const Tensor& result) {
  for (const auto& [target, copy] : std::exchange(write_backs_, {})) {
    target.attr("detach")().attr("copy_")(copy);
  }
  return std::ranges::find(results_, result, &std::pair<Tensor, py::object>::first)->second;
}

Tensor TorchHost::allocate(std::shared_ptr<MeshDevice> /*mesh*/, DType dtype, ShardShapes shapes) {
  const auto type = type_ && type_->core == dtype ? *type_ : torch::element_type(dtype);
  const bool is_one_block = mesh_->gpus().empty() && !mesh_->own_device();
  return is_one_block ? allocate_on_cpu(type, std::move(shapes))
                      : allocate_tensors(type, std::move(shapes));
}

Tensor TorchHost::allocate_on_cpu(const torch::ElementType& type, ShardShapes shapes) {
  Tensor tensor = Tensor::empty(mesh_, type.core, std::move(shapes));
  const auto owner = tensor.pin(op_);
  const int devices = mesh_->size();
  if (form_ == Results::Stack && tensor.shapes().is_uniform()) {
    const std::int64_t pitch = devices > 1 ? tensor.data(1) - tensor.data(0) : tensor.bytes(0);
    results_.emplace_back(
        tensor, torch::wrap(tensor.data(0), owner, type, {tensor.shape(), devices, pitch}));
    return tensor;
  }
  py::tuple shards(devices);
  for (int device = 0; device < devices; ++device) {
    shards[device] = torch::wrap(tensor.data(device), owner, type, {tensor.shape(device)});
  }
  results_.emplace_back(tensor, std::move(shards));
  return tensor;
}

Tensor TorchHost::allocate_tensors(const torch::ElementType& type, ShardShapes shapes) {
  const Range own = mesh_->own_devices();
  const auto count = static_cast<int>(own.size());
  py::object shards;
  std::vector<std::byte*> addresses(mesh_->size());
  const bool may_share = form_ == Results::Stack || (form_ == Results::Views && count > 1);
  if (may_share && shapes.is_uniform() && mesh_->gpus().size() <= 1) {
    constexpr std::int64_t kAlignment = 16;  // What the kernels' widest accesses need.
    const std::int64_t pitch = round_up(byte_size(shapes[0], type.core), kAlignment);
    shards = torch::empty(mesh_->gpu_of(0), type, {shapes[0], count, pitch});
    std::byte* first = data_of(torch::view_of(op_, shards));
    for (int i = 0; i < count; ++i) addresses[own.begin + i] = first + i * pitch;
    if (form_ == Results::Views) shards = shards.attr("unbind")();
  } else {
    const py::tuple each(count);
    for (auto device = static_cast<int>(own.begin); device < own.end; ++device) {
      const py::object shard = torch::empty(mesh_->gpu_of(device), type, {shapes[device]});
      addresses[device] = data_of(torch::view_of(op_, shard));
      each[device - own.begin] = shard;
    }
    shards = each;
    if (mesh_->own_device() && form_ == Results::Stack) {
      const std::vector<Shape> all(shapes.distinct().begin(), shapes.distinct().end());
      shards = registered("OwnShard")(each[0], all);
    }
  }
  const Tensor tensor = Tensor::borrow(mesh_, type.core, std::move(shapes), std::move(addresses));
  adopt(tensor, std::move(shards));
  return tensor;
}

void TorchHost::run_blocking(const std::function<void()>& work) {
  const WithoutGil released;
  work();
}

}  // namespace ttnn_ccl::bindings
