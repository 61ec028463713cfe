// Reducers, against a reference in double. Values are small integers, so every order is exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include "tests/cpp/support/backends.hpp"
#include "tests/cpp/support/fused_harness.hpp"
#include "tests/cpp/support/throws.hpp"

// From omp.h, which clang-tidy would not find among GCC's own headers.
extern "C" int omp_get_max_threads() noexcept;
extern "C" void omp_set_num_threads(int count) noexcept;

namespace ttnn_ccl::test {
namespace {

using enum DType;
using enum ReduceType;

/// The elements of each device's shard.
using Numbers = std::vector<std::vector<double>>;

constexpr AxisSet kEveryAxis = 0b11;

Tensor tensor_of(const Mesh& mesh, DType dtype, const Shape& shape, const Numbers& numbers,
                 AxisSet replicated = 0) {
  std::vector<Shard> shards(numbers.size());
  for (std::size_t device = 0; device < numbers.size(); ++device) {
    for (const double number : numbers[device]) {
      shards[device].push_back(is_floating(dtype) ? encode(dtype, number)
                                                  : Bits(static_cast<std::int64_t>(number)));
    }
  }
  const Tensor tensor = test_host().allocate(mesh, dtype, shape);
  upload(tensor, shards);
  tensor.set_replicated(replicated & mesh->shape().all_axes());
  return tensor;
}

Numbers numbers_of(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  Numbers numbers;
  for (const Shard& shard : download(tensor)) {
    std::vector<double>& own = numbers.emplace_back();
    for (const Bits bits : shard) {
      const auto integer = dtype == Int32 ? static_cast<std::int32_t>(bits) : std::int64_t(bits);
      own.push_back(is_floating(dtype) ? decode(dtype, bits) : static_cast<double>(integer));
    }
  }
  return numbers;
}

/// A reducer on a 2-D mesh, drawn from a seed, and beside it what each device's result should be.
class Trial {
 public:
  Trial(Mesh mesh, unsigned seed)
      : mesh_(std::move(mesh)),
        columns_(static_cast<int>(mesh_->shape().dims()[1])),
        random_(seed) {
    dtype_ = pick({Float32, Float16, BFloat16, Int32, Int64});
    shape_ = {pick({1, 7, 12}), pick({1, 5, 67})};
    options_ = {.op = pick({Sum, Sum, Max, Min}),
                .replication = pick({Replication::All, Replication::None}),
                .cluster_axis = pick<std::optional<std::int64_t>>({std::nullopt, {}, 0, 1}),
                .host = &test_host()};
    expected_.assign(mesh_->size(), std::vector(volume(shape_), identity()));
    if (const int kind = pick({0, 1, 2}); kind == 1) {
      options_.init = std::int64_t{-1};
      for (auto& total : expected_) std::ranges::fill(total, -1);
    } else if (kind == 2) {
      expected_ = draw(volume(shape_), -2, 2, kEveryAxis);
      options_.init = tensor_of(mesh_, dtype_, shape_, expected_, kEveryAxis);
    }
  }

  void run() {
    const Reducer reducer = alloc_reducer(mesh_, shape_, dtype_, options_);
    for (int left = pick({0, 1, 2, 3, 4, 4}); left > 0; --left) update(reducer);

    const bool is_split = options_.replication == Replication::None;
    const auto dim = pick<std::optional<std::int64_t>>({std::nullopt, 0, is_split ? -2 : 1});
    const auto dtype = pick<std::optional<DType>>({{}, is_floating(dtype_) ? Float32 : Int64});
    const Tensor result = finalize_reducer(reducer, {.dim = dim, .dtype = dtype});
    if (dim || is_split) keep_own_slices(result, dim == 1 ? 1 : 0);
    EXPECT_EQ(result.dtype(), dtype.value_or(dtype_));
    EXPECT_EQ(numbers_of(result), expected_);
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  double identity() const {
    if (options_.op == Sum) return 0;
    if (dtype_ == Int32) return options_.op == Max ? -0x1p31 : 0x1p31 - 1;
    const double limit = dtype_ == Int64 ? 0x1p63 : std::numeric_limits<double>::infinity();
    return options_.op == Max ? -limit : limit;
  }

  /// The first of the devices that differ from `device` only along `axes`.
  int first_along(AxisSet axes, int device) const {
    return ((axes & 1) != 0 ? 0 : device / columns_) * columns_ +
           ((axes & 2) != 0 ? 0 : device % columns_);
  }

  Numbers draw(std::int64_t count, int low, int high, AxisSet replicated) {
    Numbers numbers(mesh_->size(), std::vector<double>(count));
    for (int device = 0; device < mesh_->size(); ++device) {
      for (double& number : numbers[device]) number = low + int(random_() % (high - low + 1));
      numbers[device] = numbers[first_along(replicated, device)];
    }
    return numbers;
  }

  void update(const Reducer& reducer) {
    const bool is_indexed = pick({false, true});
    const Shape shape{is_indexed ? pick({0, 1, 4, 4}) : shape_[0], shape_[1]};
    const DType dtype = pick({dtype_, dtype_ == Float32 ? BFloat16
                                      : dtype_ == Int64 ? Int8
                                                        : dtype_});
    AxisSet replicated = pick({0U, 1U, 2U, 3U});
    const Numbers values = draw(volume(shape), -2, 2, replicated);
    const Tensor tensor = tensor_of(mesh_, dtype, shape, values, replicated);
    Numbers rows;
    if (is_indexed) {
      const AxisSet of_index = pick({replicated, kEveryAxis, 0U, 1U});
      rows = draw(shape[0], 0, static_cast<int>(shape_[0]) - 1, of_index);
      reducer.update(tensor, tensor_of(mesh_, pick({Int32, Int64}), {shape[0]}, rows, of_index));
      replicated &= of_index;
    } else {
      reducer.update(tensor);
    }

    for (const std::vector<int>& group : groups_of(tensor, options_.cluster_axis)) {
      const AxisSet within = options_.cluster_axis ? 1U << *options_.cluster_axis : kEveryAxis;
      for (const int giver : group) {
        if (first_along(replicated & within, giver) != giver) continue;
        for (std::int64_t i = 0; i < volume(shape); ++i) {
          const auto row = is_indexed ? std::llround(rows[giver][i / shape[1]]) : i / shape[1];
          for (const int taker : group) {
            combine(expected_[taker][row * shape[1] + i % shape[1]], values[giver][i]);
          }
        }
      }
    }
  }

  void combine(double& total, double value) const {
    if (options_.op == Sum) total += value;
    if (options_.op == Max) total = std::max(total, value);
    if (options_.op == Min) total = std::min(total, value);
  }

  void keep_own_slices(const Tensor& result, int dim) {
    for (const std::vector<int>& group : groups_of(result, options_.cluster_axis)) {
      const std::int64_t length = ceil_div(shape_[dim], std::ssize(group));
      for (int rank = 0; rank < std::ssize(group); ++rank) {
        std::vector<double> own;
        for (std::int64_t i = 0; i < volume(shape_); ++i) {
          const std::int64_t position = dim == 0 ? i / shape_[1] : i % shape_[1];
          if (position / length == rank) own.push_back(expected_[group[rank]][i]);
        }
        expected_[group[rank]] = own;
        EXPECT_EQ(result.shape(group[rank])[1 - dim], shape_[1 - dim]);
      }
    }
  }

  Mesh mesh_;
  int columns_;
  std::mt19937 random_;
  DType dtype_;
  Shape shape_;
  ReducerOptions options_;
  Numbers expected_;
};

using Reducers = BackendTest;
INSTANTIATE_TEST_SUITE_P(On, Reducers, testing::ValuesIn(all_backends()),
                         testing::PrintToStringParamName());

TEST_P(Reducers, CountEachUpdateOnceWhereItIsReplicated) {
  const Mesh meshes[] = {open({2, 3}), open({2, 2}), open({1, 3}), open({2, 1})};
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    Trial(meshes[seed % 4], seed).run();
  }
}

TEST_P(Reducers, RoundToTheResultsDtypeOnlyAtTheEnd) {
  const Mesh mesh = open({3});
  const Reducer reducer = alloc_reducer(mesh, {1}, Float32, {.init = 0.5});
  reducer.update(tensor_of(mesh, Float32, {1}, {{257}, {-256}, {1}}));
  const Tensor result = finalize_reducer(reducer, {.dtype = BFloat16});
  EXPECT_EQ(result.dtype(), BFloat16);
  EXPECT_EQ(numbers_of(result), Numbers(3, {2.5}));
}

TEST_P(Reducers, FinaliseThroughTheFusedNorm) {
  constexpr auto kPattern = AllReduceFusionOp::ResidualRmsNormOutQuantNvfp4;
  const Mesh mesh = open({3});
  const Shape shape{5, 48};
  for (const DType dtype : {Float32, BFloat16}) {
    for (const bool varies : {true, false}) {
      const Tensor part = normal_tensor(mesh, dtype, shape, 1);
      const Tensor sum = all_reduce(part);
      const FusedOptions options{.residual = normal_tensor(mesh, dtype, shape, 2),
                                 .norm_weight = normal_tensor(mesh, dtype, {48}, 3),
                                 .scale = 0.7};
      const Reducer reducer = alloc_reducer(mesh, shape, Float32);
      reducer.update(varies ? part : sum);
      const std::vector<Tensor> got = finalize_reducer(reducer, kPattern, options, dtype);
      const std::vector<Tensor> want = all_reduce_fused(part, kPattern, options);
      ASSERT_EQ(got.size(), want.size());
      for (std::size_t i = 0; i < got.size(); ++i) {
        EXPECT_EQ(download(got[i]), download(want[i])) << dtype << ", output " << i;
      }
    }
  }
}

TEST_P(Reducers, ReportABadIndexAndWriteNothingForIt) {
  const Mesh mesh = open({2});
  for (const Replication replication : {Replication::All, Replication::None}) {
    for (const double bad : {-1.0, 2.0, 0x1p32}) {
      const Reducer reducer = alloc_reducer(mesh, {2}, Int32, {.replication = replication});
      // A GPU applies the rows that are in range and the CPU does not, so those are zero.
      const Tensor values = tensor_of(mesh, Int32, {1}, {{0}, {9}});
      const auto update = [&] {
        reducer.update(values, tensor_of(mesh, Int64, {1}, {{0}, {bad}}));
        mesh->synchronize();
      };
      EXPECT_TRUE(throws(update, concat("index ", std::llround(bad), " is out of range for 2")));
      reducer.update(values, tensor_of(mesh, Int64, {1}, {{0}, {1}}));
      EXPECT_EQ(numbers_of(finalize_reducer(reducer, {.dim = 0})), (Numbers{{0}, {9}}));
    }
  }
}

TEST_P(Reducers, TakeUpdatesFromSeveralThreads) {
  const Mesh mesh = open({2});
  const Reducer reducer = alloc_reducer(mesh, {1}, Int64);
  std::vector<std::jthread> threads;
  for (const AxisSet replicated : {0U, 1U, 0U}) {
    threads.emplace_back([&, one = tensor_of(mesh, Int64, {1}, {{1}, {1}}, replicated)] {
      for (int i = 0; i < 100; ++i) reducer.update(one);
    });
  }
  threads.clear();
  EXPECT_EQ(numbers_of(finalize_reducer(reducer)), Numbers(2, {500}));
}

// Rows of one element, and an index long enough to share out: the one case for the CPU's atomics.
TEST(CpuReducer, ThreadsShareOutAnIndexOverShortRows) {
  constexpr std::int64_t kEntries = 30'000;
  const Mesh mesh = MeshDevice::open({1});
  Numbers rows(1);
  for (std::int64_t i = 0; i < kEntries; ++i) rows[0].push_back(static_cast<double>(i % 3));
  const Tensor index = tensor_of(mesh, Int64, {kEntries}, rows);
  // Each row gains 1 and loses it again, but for the last few entries.
  Numbers values(1);
  for (std::int64_t i = 0; i < kEntries; ++i) {
    values[0].push_back(i >= kEntries - 6 ? 2 + i % 3 : 1 - 2 * (i / 3 % 2));
  }
  const int previous = omp_get_max_threads();
  omp_set_num_threads(4);
  for (const DType dtype : {Float32, Float16, BFloat16, Int32, Int64}) {
    const Tensor tensor = tensor_of(mesh, dtype, {kEntries}, values);
    const auto reduced = [&](ReduceType op) {
      const Reducer reducer = alloc_reducer(mesh, {3}, dtype, {.op = op, .host = &test_host()});
      reducer.update(tensor, index);
      return numbers_of(finalize_reducer(reducer));
    };
    EXPECT_EQ(reduced(Sum), (Numbers{{4, 6, 8}})) << dtype;
    EXPECT_EQ(reduced(Max), (Numbers{{2, 3, 4}})) << dtype;
    EXPECT_EQ(reduced(Min), (Numbers{{-1, -1, -1}})) << dtype;
  }
  omp_set_num_threads(previous);
}

TEST(CpuReducer, PrintsItsLayoutAndTheCollectiveToCome) {
  const Mesh mesh = MeshDevice::open({2, 2});
  const Reducer reducer = alloc_reducer(mesh, {2}, Float32);
  const auto after = [&](AxisSet replicated) {
    reducer.update(tensor_of(mesh, Float32, {2}, Numbers(4, {1, 2}), replicated));
    return concat(reducer);
  };
  const std::string start = "Reducer(shape=[2], float32, Sum, replication=all, layout=";
  EXPECT_EQ(after(0b11), start + "[replicated, replicated], finalize=local)");
  EXPECT_EQ(after(0b01), start + "[replicated, partial], finalize=all_reduce(cluster_axis=1))");
  EXPECT_EQ(after(0b10), start + "[partial, partial], finalize=all_reduce())");
  EXPECT_EQ(finalize_reducer(reducer).replicated(), kEveryAxis);
  EXPECT_EQ(concat(reducer), "Reducer(finalised)");
}

TEST(BadReducer, IsNotAllocated) {
  const Mesh mesh = MeshDevice::open({2});
  const auto refuses = [&](const Shape& shape, DType dtype, const ReducerOptions& options,
                           std::string_view reason) {
    return throws([&] { alloc_reducer(mesh, shape, dtype, options); }, reason);
  };
  EXPECT_TRUE(refuses({2}, Float64, {}, "dtype is float64"));
  EXPECT_TRUE(refuses({2}, Float32, {.op = Mean}, "use Sum, Max or Min"));
  EXPECT_TRUE(refuses({-2}, Float32, {}, "has a negative size"));
  EXPECT_TRUE(refuses({}, Float32, {.replication = Replication::None}, "a scalar has no dims"));
  EXPECT_TRUE(refuses({2}, Float32, {.cluster_axis = 5}, "cluster_axis"));
  EXPECT_TRUE(refuses({2}, Int32, {.init = 0.5}, "must be a whole number"));
  EXPECT_TRUE(refuses({2}, Int32, {.init = std::int64_t{1} << 31}, "fits in int32"));
  EXPECT_TRUE(refuses({1}, Int32, {.init = tensor_of(mesh, Int32, {1}, {{1}, {2}})},
                      "init is not known to be replicated"));
}

TEST(BadReducer, CallsLeaveItAsItWas) {
  const Mesh mesh = MeshDevice::open({2});
  const auto empty = [&](DType dtype, const Shape& shape) {
    return Tensor::empty(mesh, dtype, shape);
  };
  const Reducer reducer = alloc_reducer(mesh, {2}, Float32);
  const Tensor good = tensor_of(mesh, Float32, {2}, {{1, 2}, {10, 20}});
  reducer.update(good);
  const auto refuses = [&](std::string_view reason, const auto&... tensors) {
    return throws([&] { reducer.update(tensors...); }, reason);
  };
  EXPECT_TRUE(refuses("it must have [2]", empty(Float32, {3})));
  EXPECT_TRUE(refuses("x has dtype float64", empty(Float64, {2})));
  EXPECT_TRUE(refuses("x has dtype int16", empty(Int16, {2})));
  EXPECT_TRUE(refuses("another mesh", Tensor::empty(MeshDevice::open({2}), Float32, Shape{2})));
  EXPECT_TRUE(refuses("index has dtype float32", good, good));
  EXPECT_TRUE(refuses("a row for each entry", good, empty(Int64, {3})));
  EXPECT_TRUE(throws([&] { finalize_reducer(reducer, {.dim = 1}); }, "dim"));
  EXPECT_TRUE(throws([&] { finalize_reducer(reducer, {.dtype = Int32}); }, "both must be floats"));
  EXPECT_TRUE(throws([&] { finalize_reducer(reducer, AllReduceFusionOp::RmsNorm); },
                     "norm_weight is missing"));
  EXPECT_EQ(numbers_of(finalize_reducer(reducer)), Numbers(2, {11, 22}));
  EXPECT_TRUE(refuses("has been finalised", good));
  EXPECT_TRUE(throws([&] { finalize_reducer(reducer); }, "has been finalised"));

  const Reducer split = alloc_reducer(mesh, {2, 2}, Float32, {.replication = Replication::None});
  EXPECT_TRUE(throws([&] { finalize_reducer(split, {.dim = 1}); }, "splits dim 0"));
  EXPECT_TRUE(throws([&] { finalize_reducer(split, AllReduceFusionOp::None); }, "whole of a sum"));
}

}  // namespace
}  // namespace ttnn_ccl::test
