#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/all_reduce_fused.hpp"

namespace ttnn_ccl {

/// A shape seen from one of its dims: `rows` x `length` x `inner` elements.
struct DimView {
  DimView(const Shape& shape, int dim);

  /// The elements in `slice` of the dim, as they lie in the whole tensor.
  Window window(Range slice) const {
    return Window::rows(slice.begin * inner, rows, slice.size() * inner, length * inner);
  }
  std::int64_t count(Range slice) const { return rows * slice.size() * inner; }

  std::int64_t rows;
  std::int64_t length;
  std::int64_t inner;
};

inline Chunk whole_shard(const Shape& shape) { return Chunk::whole(volume(shape)); }

Host& or_default(Host* host);

/// `dim` of `shape` as an index from 0.
int checked_dim(std::string_view op, std::int64_t dim, const Shape& shape);

/// What every op does around its own geometry: check, allocate, get the program, launch.
class Call {
 public:
  /// With `is_local`, each device is a group of its own.
  Call(std::string_view op, const Tensor& input, const CallOptions& options, bool is_local = false);

  const Tensor& input() const { return input_; }
  const Groups& groups() const { return groups_; }
  const Shape& shape(int group, int rank = 0) const {
    return input_.shape(groups_.device(group, rank));
  }

  /// `dim` as an index from 0, which every shard has.
  int check_dim(std::int64_t dim) const;
  /// Within each group, all shards must have one shape, but for the dim `except`.
  void check_shapes_agree(std::optional<int> except = std::nullopt) const;
  void check_reducible(ReduceType op) const { ttnn_ccl::check_reducible(op_, input_.dtype(), op); }

  /// The shapes that `shape_of(group, rank)` gives. With `same_for_all`, it is asked only once.
  template <class ShapeOf>
  ShardShapes shapes(bool same_for_all, const ShapeOf& shape_of) const {
    if (same_for_all) return shape_of(0, 0);
    std::vector<Shape> all(input_.mesh()->size());
    for (int group = 0; group < groups_.count; ++group) {
      for (int rank = 0; rank < groups_.size; ++rank) {
        all[groups_.device(group, rank)] = shape_of(group, rank);
      }
    }
    return ShardShapes(std::move(all));
  }

  struct Plan {
    ProgramKey key;  ///< The call fills in its size and its lanes.
    ReduceType op = ReduceType::Sum;
    ShardShapes output_shapes;
    std::vector<Chunk> chunks;  ///< By group, and then by index.
    AxisSet replicated;         ///< Of the output.
    bool is_local = false;      ///< Each device is a group of its own, whatever the call's groups.
    std::optional<Fusion> fusion{};
    std::vector<Epilogue> epilogues{};  ///< By group, and then by rank.
  };

  /// Launches into the caller's output tensor, or into a new one.
  Tensor run(Plan plan) const;

  Tensor allocate(DType dtype, ShardShapes shapes) const;

  // The two halves of run().
  Tensor output_for(const Plan& plan) const;
  void launch(Plan plan, const Tensor& output) const;

 private:
  Host& host() const { return or_default(options_.host); }
  void check_output(const Tensor& output, const ShardShapes& shapes, bool may_be_input) const;

  std::string_view op_;
  const Tensor& input_;
  const CallOptions& options_;
  std::shared_ptr<void> pinned_input_;
  Groups groups_;
};

/// Each device copies its entry of `chunks` from its input to its output.
Call::Plan plan_local_copy(ShardShapes output_shapes, std::vector<Chunk> chunks);

/// Checks the input, too.
Call::Plan plan_all_reduce(const Call& call, ReduceType op, Topology topology,
                           AllReduceStrategy strategy);

/// all_reduce_fused with each device as a group of its own, for an input that is the sum already.
std::vector<Tensor> fuse_locally(const Tensor& input, AllReduceFusionOp fusion_op,
                                 const FusedOptions& options);

}  // namespace ttnn_ccl
