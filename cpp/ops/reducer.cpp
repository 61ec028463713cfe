#include "ops/reducer.hpp"

#include <mutex>
#include <ostream>
#include <utility>

#include "ops/accumulator.hpp"
#include "ops/call.hpp"
#include "runtime/shm/communicator.hpp"

namespace ttnn_ccl {
namespace {

constexpr const char* kFinalize = "finalize_reducer";

/// The same memory, with the leading dims that it shares with `index` as one.
Tensor merge_dims(const Tensor& tensor, const Tensor& index) {
  std::vector<Shape> shapes;
  std::vector<std::byte*> shards;
  for (int device = 0; device < tensor.mesh()->size(); ++device) {
    const Shape& shape = tensor.shape(device);
    Shape& merged = shapes.emplace_back(1, volume(index.shape(device)));
    merged.insert(merged.end(), shape.begin() + std::ssize(index.shape(device)), shape.end());
    shards.push_back(tensor.data(device));
  }
  const Tensor rows = Tensor::borrow(tensor.mesh(), tensor.dtype(), ShardShapes(std::move(shapes)),
                                     std::move(shards), tensor.pin("update"));
  rows.set_replicated(tensor.replicated());
  return rows;
}

}  // namespace

struct Reducer::State {
  std::optional<Accumulator> accumulator;  // Until it is finalised.
  std::optional<std::int64_t> cluster_axis;
  Host& host;
  std::shared_ptr<shm::Communicator> processes;
  std::mutex mutex{};

  Accumulator& live(const char* op) {
    if (!accumulator) fail(op, ": the reducer has been finalised; allocate a new one");
    return *accumulator;
  }

  void update(const Tensor& values, const Tensor* index) {
    const std::scoped_lock lock(mutex);
    Accumulator& into = live("update");
    try {
      into.check_update(values, index);
    } catch (const ArgumentError&) {
      // Other processes may be in this update's collective.
      if (processes && into.layout().is_split()) processes->skip_call();
      throw;
    }
    const AxisSet far = into.out_of_reach(values, index);
    if (far == 0) return into.add(values, index, host);

    const CallOptions options{.cluster_axis = into.layout().axis_of(far), .host = &host};
    if (index == nullptr) {
      const Tensor wide = convert(values, into.wide_dtype(), host);
      return into.add(all_reduce(wide, into.op(), options), nullptr, host);
    }
    const Tensor all_index = all_gather(merge_dims(*index, *index), 0, options);
    into.add(all_gather(merge_dims(values, *index), 0, options), &all_index, host);
  }

  /// Leaves the totals as they are unless `in_place`, so that an error loses nothing.
  Tensor reduce(std::optional<std::int64_t> dim, bool in_place) {
    Accumulator& from = live(kFinalize);
    const Route route = from.layout().route(dim.has_value());
    const ReduceType op = from.op();
    Tensor result = from.totals(host);
    CallOptions options{.cluster_axis = route.cluster_axis, .host = &host};
    if (route.collective == Route::Kind::ReduceScatter) {
      result = reduce_scatter(result, dim.value(), op, options);
    } else if (route.collective == Route::Kind::AllReduce) {
      if (in_place) {
        options.output = result;
        accumulator.reset();
      }
      result = all_reduce(result, op, options);
    }
    if (!route.partitions) return result;
    return mesh_partition(result, dim.value(), {.cluster_axis = cluster_axis, .host = &host});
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
  if (const auto* init = std::get_if<Tensor>(&options.init)) {
    accumulator.check_init(*init);
    accumulator.add(*init, nullptr, host);
  }
  return Reducer(std::make_shared<Reducer::State>(std::move(accumulator), options.cluster_axis,
                                                  host, mesh->processes()));
}

Tensor finalize_reducer(const Reducer& reducer, const FinalizeOptions& options) {
  Reducer::State& state = *reducer.state_;
  const std::scoped_lock lock(state.mutex);
  state.live(kFinalize).check_finalize(options.dim, false, options.dtype);
  Tensor result = state.reduce(options.dim, !options.dim && !options.dtype);
  if (options.dtype) result = convert(result, *options.dtype, state.host);
  state.accumulator.reset();
  return result;
}

std::vector<Tensor> finalize_reducer(const Reducer& reducer, AllReduceFusionOp fusion_op,
                                     FusedOptions options, std::optional<DType> dtype) {
  Reducer::State& state = *reducer.state_;
  const std::scoped_lock lock(state.mutex);
  Accumulator& accumulator = state.live(kFinalize);
  accumulator.check_finalize(std::nullopt, true, dtype);
  const Route route = accumulator.layout().route(false);
  const Tensor totals = accumulator.totals(state.host);
  options.cluster_axis = route.cluster_axis;
  options.host = &state.host;

  // With another dtype, the sum must be whole before it is rounded.
  const DType wanted = dtype.value_or(totals.dtype());
  std::vector<Tensor> results =
      route.collective == Route::Kind::AllReduce && wanted == totals.dtype()
          ? all_reduce_fused(totals, fusion_op, options)
          : fuse_locally(convert(state.reduce({}, false), wanted, state.host), fusion_op, options);
  state.accumulator.reset();
  return results;
}

std::ostream& operator<<(std::ostream& out, const Reducer& reducer) {
  const std::scoped_lock lock(reducer.state_->mutex);
  const auto& accumulator = reducer.state_->accumulator;
  return out << "Reducer(" << (accumulator ? accumulator->describe() : "finalised") << ')';
}

}  // namespace ttnn_ccl
