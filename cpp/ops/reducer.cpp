#include "ops/reducer.hpp"

#include <mutex>
#include <ostream>
#include <utility>

#include "ops/accumulator.hpp"
#include "ops/call.hpp"

namespace ttnn_ccl {
namespace {

constexpr const char* kFinalize = "finalize_reducer";

/// The same memory, with the leading dims that it shares with `index` as one.
Tensor merge_dims(const Tensor& tensor, const Tensor& index, Host& host) {
  const MeshDevice& mesh = *tensor.mesh();
  std::vector<Shape> shapes;
  std::vector<std::byte*> shards;
  for (int device = 0; device < mesh.size(); ++device) {
    shards.push_back(tensor.data(device));
    if (!mesh.holds(device)) continue;
    const Shape& shape = tensor.shape(device);
    Shape& merged = shapes.emplace_back(1, volume(index.shape(device)));
    merged.insert(merged.end(), shape.begin() + std::ssize(index.shape(device)), shape.end());
  }
  if (mesh.own_device()) shapes = mesh.exchange("update", tensor.dtype(), shapes.front(), host);
  const Tensor rows = Tensor::borrow(tensor.mesh(), tensor.dtype(), ShardShapes(std::move(shapes)),
                                     std::move(shards), tensor.pin("update"));
  rows.set_replicated(tensor.replicated());
  return rows;
}

}  // namespace

void Accumulator::update(const Tensor& values, const Tensor* index, Host& host) {
  const AxisSet far = out_of_reach(values, index);
  if (far == 0) return add(values, index, host);

  // A collective first replicates the update, so that each owner finds its rows in its own memory.
  const CallOptions options{.cluster_axis = layout_.axis_of(far), .host = &host};
  if (index == nullptr) {
    const DType wide = is_floating(rule_.total) ? DType::Float32 : rule_.total;
    return add(all_reduce(convert(values, wide, host), rule_.op, options), nullptr, host);
  }
  const Tensor all_index = all_gather(merge_dims(*index, *index, host), 0, options);
  add(all_gather(merge_dims(values, *index, host), 0, options), &all_index, host);
}

Tensor Accumulator::finalize(std::optional<std::int64_t> dim, bool may_consume, Host& host) {
  check_finalize(dim, false);
  const Route route = layout_.route(dim.has_value());
  Tensor result = totals(host);
  CallOptions options{.cluster_axis = route.cluster_axis, .host = &host};
  if (route.collective == Route::Kind::ReduceScatter) {
    result = reduce_scatter(result, dim.value(), rule_.op, options);
  } else if (route.collective == Route::Kind::AllReduce) {
    is_consumed_ = may_consume && !route.partitions;  // Only if nothing follows that could fail.
    if (is_consumed_) options.output = result;
    result = all_reduce(result, rule_.op, options);
  }
  if (!route.partitions) return result;
  return mesh_partition(result, dim.value(),
                        {.cluster_axis = layout_.cluster_axis(), .host = &host});
}

std::vector<Tensor> Accumulator::finalize_fused(AllReduceFusionOp fusion_op, FusedOptions options,
                                                const std::function<Tensor(const Tensor&)>& convert,
                                                Host& host) {
  check_finalize(std::nullopt, true);
  const Route route = layout_.route(false);
  options.cluster_axis = route.cluster_axis;
  options.host = &host;
  if (route.collective == Route::Kind::AllReduce && !convert) {
    return all_reduce_fused(totals(host), fusion_op, options);
  }
  // The sum must be whole before it is rounded to another dtype.
  const Tensor sum = finalize(std::nullopt, false, host);
  return fuse_locally(convert ? convert(sum) : sum, fusion_op, options);
}

struct Reducer::State {
  std::optional<Accumulator> accumulator;  // Until it is finalised.
  Host& host;
  std::mutex mutex{};

  Accumulator& live(const char* op) {
    if (accumulator && !accumulator->is_consumed()) return *accumulator;
    fail(op, ": the reducer has been finalised; allocate a new one");
  }

  void update(const Tensor& values, const Tensor* index) {
    const std::scoped_lock lock(mutex);
    Accumulator& into = live("update");
    try {
      into.check_update(values, index);
    } catch (const ArgumentError&) {
      // Other processes may be in this update's collective.
      if (into.layout().is_split()) into.memory().mesh()->transport("update")->skip_call();
      throw;
    }
    into.update(values, index, host);
  }

  /// What turns a result into `dtype`. It is empty if the result has that already.
  std::function<Tensor(const Tensor&)> conversion_to(std::optional<DType> dtype) {
    const DType own = live(kFinalize).memory().dtype();
    if (dtype.value_or(own) == own) return {};
    check_conversion(kFinalize, own, dtype.value());
    return [this, to = dtype.value()](const Tensor& sum) { return convert(sum, to, host); };
  }
};

void Reducer::update(const Tensor& values) const { state_->update(values, nullptr); }

void Reducer::update(const Tensor& values, const Tensor& index) const {
  state_->update(values, &index);
}

Reducer alloc_reducer(const std::shared_ptr<MeshDevice>& mesh, Shape shape, DType dtype,
                      const ReducerOptions& options) {
  Host& host = or_default(options.host);
  Accumulator accumulator(mesh, std::move(shape), dtype, options, host);
  if (const auto* init = std::get_if<Tensor>(&options.init)) accumulator.start_with(*init, host);
  return Reducer(std::make_shared<Reducer::State>(std::move(accumulator), host));
}

Tensor finalize_reducer(const Reducer& reducer, const FinalizeOptions& options) {
  Reducer::State& state = *reducer.state_;
  const std::scoped_lock lock(state.mutex);
  const auto conversion = state.conversion_to(options.dtype);
  Tensor result = state.live(kFinalize).finalize(options.dim, !conversion, state.host);
  if (conversion) result = conversion(result);
  state.accumulator.reset();
  return result;
}

std::vector<Tensor> finalize_reducer(const Reducer& reducer, AllReduceFusionOp fusion_op,
                                     FusedOptions options, std::optional<DType> dtype) {
  Reducer::State& state = *reducer.state_;
  const std::scoped_lock lock(state.mutex);
  std::vector<Tensor> results = state.live(kFinalize).finalize_fused(
      fusion_op, std::move(options), state.conversion_to(dtype), state.host);
  state.accumulator.reset();
  return results;
}

std::ostream& operator<<(std::ostream& out, const Reducer& reducer) {
  const std::scoped_lock lock(reducer.state_->mutex);
  const auto& accumulator = reducer.state_->accumulator;
  return out << "Reducer(" << (accumulator ? accumulator->describe() : "finalised") << ')';
}

}  // namespace ttnn_ccl
