#include "ops/accumulator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/call.hpp"

namespace ttnn_ccl {
namespace {

constexpr const char* kAlloc = "alloc_reducer";

void check_accumulator_dtype(const char* op, DType dtype) {
  using enum DType;
  if (std::ranges::count(std::array{Float32, Float16, BFloat16, Int32, Int64}, dtype) > 0) return;
  fail(op, ": dtype is ", dtype, "; use float32, float16, bfloat16, int32 or int64");
}

bool widens(DType from, DType to) {
  return from == to || (is_reducible(from) && is_floating(from) == is_floating(to) &&
                        element_size(from) < element_size(to));
}

template <class Integer>
Number identity_in(ReduceType op) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (op == ReduceType::Max) return {-kInfinity, std::numeric_limits<Integer>::min()};
  if (op == ReduceType::Min) return {kInfinity, std::numeric_limits<Integer>::max()};
  return {};
}

UpdateRule rule_for(const Shape& shape, DType dtype, ReduceType op) {
  check_accumulator_dtype(kAlloc, dtype);
  if (op == ReduceType::Mean || op == ReduceType::Prod) {
    fail(kAlloc, ": op is ", op, "; use Sum, Max or Min");
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail(kAlloc, ": shape ", to_string(shape), " has a negative size");
  }
  byte_size(shape, dtype);  // Throws if it is too large.
  return {.op = op,
          .total = dtype,
          .values = dtype,
          .rows = shape.empty() ? 1 : shape.front(),
          .width = volume(std::span(shape).subspan(shape.empty() ? 0 : 1)),
          .start = dtype == DType::Int32 ? identity_in<std::int32_t>(op)
                                         : identity_in<std::int64_t>(op)};
}

std::optional<Number> initial_number(const ReducerOptions& options, DType dtype) {
  const auto* integer = std::get_if<std::int64_t>(&options.init);
  const auto* real = std::get_if<double>(&options.init);
  if (integer == nullptr && real == nullptr) return std::nullopt;
  const double value = real != nullptr ? *real : static_cast<double>(*integer);
  if (is_floating(dtype)) return Number{.real = static_cast<float>(value)};
  const double limit = dtype == DType::Int32 ? 0x1p31 : 0x1p63;
  const bool fits = value == std::trunc(value) && value >= -limit && value < limit;
  if (!fits && (real != nullptr || dtype == DType::Int32)) {
    fail(kAlloc, ": init is ", value, "; it must be a whole number that fits in ", dtype);
  }
  return Number{.integer = real != nullptr ? static_cast<std::int64_t>(value) : *integer};
}

AxisSet replicated_axes(const Tensor& values, const Tensor* index) {
  return values.replicated() & (index != nullptr ? index->replicated() : ~0U);
}

bool every_device(int /*device*/) { return true; }

/// Runs `update` with the total that `total_of(device)` gives for each device in this process.
template <class TotalOf>
void launch(MeshDevice& mesh, Update update, const TotalOf& total_of, Host& host) {
  for (int device = 0; device < mesh.size(); ++device) {
    if (mesh.holds(device)) {
      const Total total = total_of(device);
      if (total.shares > 0 || total.restarts) update.totals.push_back(total);
    }
    const auto gpu = mesh.gpu_of(device);
    const bool is_last_in_memory = device + 1 == mesh.size() || mesh.gpu_of(device + 1) != gpu;
    if (!is_last_in_memory || update.totals.empty()) continue;
    if (gpu) {
      cuda::run(update, *gpu, host.stream(*gpu),
                update.rule.is_indexed ? mesh.bad_index() : nullptr);
    } else {
      host.run_blocking([&] { cpu::run(update); });
    }
    update.totals.clear();
  }
}

}  // namespace

Accumulator::Accumulator(const std::shared_ptr<MeshDevice>& mesh, Shape shape, DType dtype,
                         const ReducerOptions& options, Host& host)
    : layout_(mesh->shape(), options.cluster_axis, options.replication == Replication::None),
      shape_(std::move(shape)),
      rule_(rule_for(shape_, dtype, options.op)),
      totals_(host.allocate(mesh, dtype, shard_shapes(*mesh))) {
  if (const auto number = initial_number(options, dtype)) {
    UpdateRule rule = rule_;
    rule.start = *number;
    restart(rule, every_device, host);
    is_blank_ = false;
  }
}

Range Accumulator::rows_of(int device) const {
  const Groups& groups = layout_.groups();
  if (!layout_.is_split()) return {0, rule_.rows};
  return chunk_of(rule_.rows, groups.size, groups.rank_of(device));
}

ShardShapes Accumulator::shard_shapes(const MeshDevice& mesh) const {
  mesh.check_open(kAlloc);
  if (!layout_.is_split()) return shape_;
  if (shape_.empty()) fail(kAlloc, ": replication 'none' splits dim 0, and a scalar has no dims");
  std::vector<Shape> shapes(mesh.size(), shape_);
  for (int device = 0; device < mesh.size(); ++device)
    shapes[device].front() = rows_of(device).size();
  return ShardShapes(std::move(shapes));
}

void Accumulator::check(const char* op, const char* name, const Tensor& values,
                        const Tensor* index) const {
  const MeshDevice& mesh = *totals_.mesh();
  mesh.check_open(op);
  for (const Tensor* tensor : {&values, index != nullptr ? index : &values}) {
    tensor->pin(op);
    if (tensor->mesh().get() != &mesh) fail(op, ": a tensor is on another mesh than the reducer");
  }
  if (!widens(values.dtype(), rule_.total)) {
    fail(op, ": ", name, " has dtype ", values.dtype(), "; it must have the reducer's, ",
         rule_.total, ", or a narrower ", is_floating(rule_.total) ? "float" : "integer");
  }
  if (index != nullptr &&
      (index->dtype() == DType::Bool || !widens(index->dtype(), DType::Int64))) {
    fail(op, ": index has dtype ", index->dtype(), "; use int64 or a narrower integer");
  }
  if (index != nullptr && shape_.empty()) fail(op, ": an index picks rows, and a scalar has none");
  for (int device = 0; device < mesh.size(); ++device) {
    if (!mesh.holds(device)) continue;
    Shape expected = index != nullptr ? index->shape(device) : shape_;
    if (index != nullptr) expected.insert(expected.end(), shape_.begin() + 1, shape_.end());
    if (values.shape(device) == expected) continue;
    fail(op, ": ", name, " has shape ", to_string(values.shape(device)), " on device ", device,
         "; it must have ", to_string(expected),
         index != nullptr ? ", a row for each entry of the index" : "");
  }
}

void Accumulator::check_update(const Tensor& values, const Tensor* index) const {
  check("update", "x", values, index);
}

void Accumulator::start_with(const Tensor& values, Host& host) {
  check(kAlloc, "init", values, nullptr);
  if (layout_.varied(values.replicated()) != 0) {
    fail(kAlloc, ": init is not known to be replicated; give one that is, or make it an update");
  }
  add(values, nullptr, host);
}

void Accumulator::check_finalize(std::optional<std::int64_t> dim, bool is_fused) const {
  constexpr const char* kOp = "finalize_reducer";
  totals_.mesh()->check_open(kOp);
  if (is_fused && (dim || layout_.is_split() || rule_.op != ReduceType::Sum)) {
    fail(kOp, ": fusion_op needs the whole of a sum; use Sum, replication 'all' and no dim");
  }
  if (dim && checked_dim(kOp, *dim, shape_) != 0 && layout_.is_split()) {
    fail(kOp, ": dim is ", *dim, ", but replication 'none' splits dim 0; give 0 or None");
  }
}

AxisSet Accumulator::out_of_reach(const Tensor& values, const Tensor* index) const {
  const MeshDevice& mesh = *totals_.mesh();
  const bool has_one_memory =
      !mesh.own_device() &&
      std::ranges::adjacent_find(mesh.gpus(), std::not_equal_to{}) == mesh.gpus().end();
  return layout_.is_split() && !has_one_memory ? layout_.varied(replicated_axes(values, index)) : 0;
}

template <class Restarts>
void Accumulator::restart(const UpdateRule& rule, const Restarts& restarts, Host& host) const {
  const auto total_of = [&](int device) {
    return Total{
        .data = totals_.data(device), .rows = rows_of(device), .restarts = restarts(device)};
  };
  launch(*totals_.mesh(), {rule}, total_of, host);
}

void Accumulator::add(const Tensor& values, const Tensor* index, Host& host) {
  MeshDevice& mesh = *totals_.mesh();
  const std::array pinned{values.pin("update"), index != nullptr ? index->pin("update") : nullptr};
  const AxisSet replicated = replicated_axes(values, index);
  const AxisSet varied = layout_.varied(replicated);
  ReducerLayout after = layout_;
  after.record(replicated);

  Update update{rule_, std::vector<Share>(mesh.size())};
  update.rule.values = values.dtype();
  for (int device = 0; device < mesh.size(); ++device) {
    if (!mesh.holds(device)) continue;
    update.shares[device].values = values.data(device);
    if (index == nullptr) continue;
    update.shares[device].index = index->data(device);
    update.shares[device].rows = volume(index->shape(device));
  }

  // Where replicas turn into parts, all but the first start again. Where the update is replicated
  // and the totals are parts, only the first takes it.
  const Groups turning = layout_.along(after.parts() & ~layout_.parts());
  const Groups sharing = layout_.along(after.parts() & ~varied);
  const Groups givers = layout_.along(layout_.is_split() ? varied : 0);
  const auto restarts = [&](int device) { return is_blank_ || turning.rank_of(device) > 0; };
  if (index != nullptr) {
    update.rule.is_indexed = true;
    update.rule.index = index->dtype();
    update.rule.keeps_order =
        after.has_replicas() && is_floating(rule_.total) && rule_.op == ReduceType::Sum;
    if (mesh.gpus().empty()) cpu::check_indices(update);
    restart(rule_, restarts, host);
  }
  const auto total_of = [&](int device) {
    const int first = device - givers.rank_of(device) * givers.rank_stride;
    return Total{.data = totals_.data(device),
                 .rows = rows_of(device),
                 .first_share = static_cast<std::int16_t>(first),
                 .share_stride = static_cast<std::int16_t>(givers.rank_stride),
                 .shares = static_cast<std::int16_t>(sharing.rank_of(device) > 0 ? 0 : givers.size),
                 .restarts = index == nullptr && restarts(device)};
  };
  launch(mesh, std::move(update), total_of, host);
  layout_ = std::move(after);
  rule_.descends = !rule_.descends;
  is_blank_ = false;
}

const Tensor& Accumulator::totals(Host& host) {
  if (is_blank_) restart(rule_, every_device, host);
  is_blank_ = false;
  totals_.set_replicated(layout_.replicated());
  return totals_;
}

std::string Accumulator::describe() const {
  return concat("shape=", to_string(shape_), ", ", rule_.total, ", ", rule_.op,
                ", replication=", layout_.is_split() ? "none" : "all", ", ", layout_.describe());
}

void check_conversion(const char* op, DType from, DType to) {
  check_accumulator_dtype(op, to);
  if (is_floating(from) == is_floating(to)) return;
  fail(op, ": dtype is ", to, " and the reducer's is ", from,
       "; both must be floats, or both integers");
}

Tensor convert(const Tensor& tensor, DType dtype, Host& host) {
  if (dtype == tensor.dtype()) return tensor;
  MeshDevice& mesh = *tensor.mesh();
  const Tensor result = host.allocate(tensor.mesh(), dtype, tensor.shapes());
  // Adding -0.0 changes no number.
  Update update{{.total = dtype, .values = tensor.dtype(), .width = 1, .start = {.real = -0.0F}}};
  for (int device = 0; device < mesh.size(); ++device)
    update.shares.push_back({tensor.data(device)});
  const auto total_of = [&](int device) {
    return Total{.data = result.data(device),
                 .rows = {0, volume(tensor.shape(device))},
                 .first_share = static_cast<std::int16_t>(device),
                 .shares = 1,
                 .restarts = true};
  };
  launch(mesh, std::move(update), total_of, host);
  result.set_replicated(tensor.replicated());
  return result;
}

}  // namespace ttnn_ccl
