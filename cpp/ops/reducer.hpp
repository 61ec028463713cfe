// Reducers: each device accumulates on its own, and many updates cost one collective.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "ops/all_reduce_fused.hpp"

namespace ttnn_ccl {

enum class Replication : std::uint8_t {
  All,   ///< Each device has a whole accumulator of its own.
  None,  ///< A group has one, split on dim 0. Updates go straight to the owner.
};

struct ReducerOptions {
  ReduceType op = ReduceType::Sum;  ///< Or Max, or Min.
  Replication replication = Replication::All;
  /// Counts once. A tensor must be replicated within each group.
  std::variant<std::monostate, std::int64_t, double, Tensor> init{};
  /// With one, each group has its own result.
  std::optional<std::int64_t> cluster_axis{};
  Host* host = nullptr;  ///< Must outlive the reducer.
};

struct FinalizeOptions {
  /// Gives member i slice i of this dim, as reduce_scatter does, in place of the whole result.
  std::optional<std::int64_t> dim{};
  /// Of the result: another accumulator's dtype, a float for a float and an integer for an integer.
  std::optional<DType> dtype{};
};

/// Copies of a Reducer share its state, and several threads may use it.
class Reducer {
 public:
  /// Combines `values` in. It counts once along the mesh axes along which it is replicated (see
  /// Tensor::replicated), and elsewhere every device's shard counts.
  void update(const Tensor& values) const;

  /// Row k of `values` goes to row `index[k]`, and rows may repeat. A GPU leaves out a row whose
  /// index is out of range, and the mesh's next synchronize or read throws.
  void update(const Tensor& values, const Tensor& index) const;

 private:
  struct State;
  explicit Reducer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  friend Reducer alloc_reducer(const std::shared_ptr<MeshDevice>&, Shape, DType,
                               const ReducerOptions&);
  friend Tensor finalize_reducer(const Reducer&, const FinalizeOptions&);
  friend std::vector<Tensor> finalize_reducer(const Reducer&, AllReduceFusionOp, FusedOptions,
                                              std::optional<DType>);
  friend std::ostream& operator<<(std::ostream& out, const Reducer& reducer);

  std::shared_ptr<State> state_;
};

/// `dtype` is the accumulator's: float32, float16, bfloat16, int32 or int64.
Reducer alloc_reducer(const std::shared_ptr<MeshDevice>& mesh, Shape shape, DType dtype,
                      const ReducerOptions& options = {});

/// Consumes the reducer. It communicates only along the axes along which some update varied.
Tensor finalize_reducer(const Reducer& reducer, const FinalizeOptions& options = {});

/// The same, and then all_reduce_fused's steps on the result, as `dtype`. The reducer's
/// cluster_axis and host take the place of those in `options`.
std::vector<Tensor> finalize_reducer(const Reducer& reducer, AllReduceFusionOp fusion_op,
                                     FusedOptions options = {}, std::optional<DType> dtype = {});

}  // namespace ttnn_ccl
