#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/reducer.hpp"
#include "ops/reducer_layout.hpp"
#include "runtime/update.hpp"

namespace ttnn_ccl {

/// A reducer without its lock, whose calls each bring a Host. The C++ and the Python reducer both
/// hold one. accumulator.cpp has its memory and its checks, and reducer.cpp its collectives.
class Accumulator {
 public:
  /// Ignores the options' `init`, unless that is a number.
  Accumulator(const std::shared_ptr<MeshDevice>& mesh, Shape shape, DType dtype,
              const ReducerOptions& options, Host& host);

  const ReducerLayout& layout() const { return layout_; }
  const Tensor& memory() const { return totals_; }

  void start_with(const Tensor& values, Host& host);

  /// `index` may be null. Across processes, only this process's shapes need be right.
  void check_update(const Tensor& values, const Tensor* index) const;
  /// Takes an update that has been checked.
  void update(const Tensor& values, const Tensor* index, Host& host);

  /// The result, or with `dim` each device's slice of it. With `may_consume`, the result may be
  /// computed in the accumulators' own memory.
  Tensor finalize(std::optional<std::int64_t> dim, bool may_consume, Host& host);
  /// Whether finalize() has done so, or has begun to.
  bool is_consumed() const { return is_consumed_; }

  /// all_reduce_fused's steps on the result. If `convert` is given, the whole sum goes through it.
  std::vector<Tensor> finalize_fused(AllReduceFusionOp fusion_op, FusedOptions options,
                                     const std::function<Tensor(const Tensor&)>& convert,
                                     Host& host);

  /// Such as `shape=[4], float32, Sum, replication=all, layout=[partial], finalize=all_reduce()`.
  std::string describe() const;

 private:
  void check(const char* op, const char* name, const Tensor& values, const Tensor* index) const;
  void check_finalize(std::optional<std::int64_t> dim, bool is_fused) const;
  /// The axes along which the owners of the rows cannot reach an update.
  AxisSet out_of_reach(const Tensor& values, const Tensor* index) const;
  void add(const Tensor& values, const Tensor* index, Host& host);
  /// The accumulators, ready for the layout's route.
  const Tensor& totals(Host& host);
  Range rows_of(int device) const;
  ShardShapes shard_shapes(const MeshDevice& mesh) const;
  /// Gives the totals that `restarts(device)` picks the rule's start.
  template <class Restarts>
  void restart(const UpdateRule& rule, const Restarts& restarts, Host& host) const;

  ReducerLayout layout_;
  Shape shape_;
  UpdateRule rule_;
  Tensor totals_;
  bool is_blank_ = true;  // The totals are the identity, which has not been written yet.
  bool is_consumed_ = false;
};

/// Throws unless `to` is an accumulator's dtype, a float for a float and an integer for an integer.
void check_conversion(const char* op, DType from, DType to);
/// `tensor` in such a dtype.
Tensor convert(const Tensor& tensor, DType dtype, Host& host);

}  // namespace ttnn_ccl
