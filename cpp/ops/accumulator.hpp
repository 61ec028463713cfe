#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ops/reducer.hpp"
#include "ops/reducer_layout.hpp"
#include "runtime/update.hpp"

namespace ttnn_ccl {

/// All of a reducer that needs no collective: its memory, its checks and its updates. The C++ and
/// the Python reducer each add the collectives, which only Python can run between hosts.
class Accumulator {
 public:
  /// Where `mesh` holds only some of a larger mesh's devices: that one's shape, and the first.
  struct Place {
    MeshShape mesh;
    int first_device;
  };

  /// Ignores the options' `init`, unless that is a number.
  Accumulator(const std::shared_ptr<MeshDevice>& mesh, Shape shape, DType dtype,
              const ReducerOptions& options, Host& host, const std::optional<Place>& place = {});

  const ReducerLayout& layout() const { return layout_; }
  ReduceType op() const { return rule_.op; }

  /// `index` may be null.
  void check_update(const Tensor& values, const Tensor* index) const;
  void check_init(const Tensor& values) const;
  /// `dtype` is one for convert().
  void check_finalize(std::optional<std::int64_t> dim, bool is_fused,
                      std::optional<DType> dtype = {}) const;

  /// The axes along which the owners cannot reach an update. Before add(), a collective must
  /// replicate it along those: a gather of its rows if it is indexed, and else a reduction in
  /// wide_dtype().
  AxisSet out_of_reach(const Tensor& values, const Tensor* index) const;
  DType wide_dtype() const;

  void add(const Tensor& values, const Tensor* index, Host& host);

  /// The accumulators, for the layout's route.
  const Tensor& totals(Host& host);

  /// Such as `shape=[4], float32, Sum, replication=all, layout=[partial], finalize=all_reduce()`.
  std::string describe() const;

 private:
  void check(const char* op, const char* name, const Tensor& values, const Tensor* index) const;
  Range rows_of(int shard) const;
  ShardShapes shard_shapes(const MeshDevice& mesh) const;
  /// Gives the totals that `restarts(device)` picks the rule's start.
  template <class Restarts>
  void restart(const UpdateRule& rule, const Restarts& restarts, Host& host) const;

  ReducerLayout layout_;
  int first_device_;
  Shape shape_;
  UpdateRule rule_;
  Tensor totals_;
  bool is_blank_ = true;  // The totals are the identity, which has not been written yet.
};

/// A copy of `tensor` in an accumulator's dtype, a float for a float and an integer for an integer.
Tensor convert(const Tensor& tensor, DType dtype, Host& host);

}  // namespace ttnn_ccl
