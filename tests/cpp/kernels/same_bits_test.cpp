// Where the other tests allow a tolerance or any order, these pin a hash of the results: every CPU
// instruction set, on x86-64 and on AArch64, must give the same bits. A change that means to alter
// the arithmetic needs a new hash.
#include <gtest/gtest.h>

#include <random>

#include "tests/cpp/support/backends.hpp"

namespace ttnn_ccl::test {
namespace {

constexpr DType kFloats[] = {DType::BFloat16, DType::Float16, DType::Float32};

class SameBits : public BackendTest {
 protected:
  /// Finite, and from integers alone, as <random>'s distributions differ between machines.
  Tensor draw(const Mesh& mesh, DType dtype, const Shape& shape) {
    std::vector<Shard> shards(mesh->size(), Shard(volume(shape)));
    for (Shard& shard : shards) {
      for (Bits& bits : shard) bits = encode(dtype, static_cast<double>(random_()) * 0x1p-30 - 2);
    }
    const Tensor tensor = Tensor::empty(mesh, dtype, shape);
    upload(tensor, shards);
    return tensor;
  }

  void take(const Tensor& tensor) {
    for (const Shard& shard : download(tensor)) {
      for (const Bits bits : shard) hash_ = (hash_ ^ bits) * 0x100000001B3;  // FNV-1a
    }
  }

  std::mt19937 random_{1};
  std::uint64_t hash_ = 0xCBF29CE484222325;
};

std::vector<Backend> cpu_backends() {
  std::vector<Backend> backends = all_backends();
  std::erase_if(backends, [](const Backend& backend) { return backend.on_gpu(); });
  return backends;
}

INSTANTIATE_TEST_SUITE_P(On, SameBits, testing::ValuesIn(cpu_backends()),
                         testing::PrintToStringParamName());

TEST_P(SameBits, OfTheFusedNorm) {
  const Mesh mesh = open({2});
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{20, 7}, Shape{20, 80}, Shape{9, 333}, Shape{3, 2880}}) {
      const Tensor input = draw(mesh, dtype, shape);
      const FusedOptions options{.residual = draw(mesh, dtype, shape),
                                 .norm_weight = draw(mesh, dtype, {shape[1]}),
                                 .bias = draw(mesh, dtype, {shape[1]}),
                                 .scale = 0.7};
      const auto pattern = shape[1] % 16 == 0 ? AllReduceFusionOp::ResidualRmsNormOutQuantNvfp4
                                              : AllReduceFusionOp::ResidualRmsNormOutQuantFp8;
      for (const Tensor& result : all_reduce_fused(input, pattern, options)) take(result);
    }
  }
  EXPECT_EQ(hash_, 669129224431216700U);
}

TEST_P(SameBits, OfDenseUpdatesOfAReducer) {
  const Mesh mesh = open({3});
  const Shape shape{5, 77};
  for (const DType dtype : kFloats) {
    for (const Replication replication : {Replication::All, Replication::None}) {
      const Reducer reducer = alloc_reducer(mesh, shape, dtype, {.replication = replication});
      for (int i = 0; i < 3; ++i) reducer.update(draw(mesh, dtype, shape));
      take(finalize_reducer(reducer));
    }
  }
  EXPECT_EQ(hash_, 15163855476543747531U);
}

}  // namespace
}  // namespace ttnn_ccl::test
