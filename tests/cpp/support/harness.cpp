#include "tests/cpp/support/harness.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>
#include <numeric>
#include <random>
#include <span>
#include <utility>

namespace ttnn_ccl::test {
namespace {

int word_size(DType dtype) { return std::min(element_size(dtype), 8); }

Bits random_element(DType dtype, int devices, std::mt19937_64& random) {
  if (dtype == DType::Bool) return random() % 2;
  const Bits bits = random() >> (64 - 8 * word_size(dtype));
  if (!is_floating(dtype)) return bits;

  using Limits = std::numeric_limits<double>;
  constexpr double kSpecial[] = {0.0, -0.0, Limits::infinity(), -Limits::infinity(),
                                 Limits::quiet_NaN()};
  switch (random() % (Bits{16} * devices)) {
    case 0: return bits;
    case 1: return encode(dtype, kSpecial[bits % std::size(kSpecial)]);
    default: return encode(dtype, std::normal_distribution(0.0, 1.5)(random));
  }
}

int axis_of(const Tensor& tensor, int dim) {
  return dim < 0 ? dim + static_cast<int>(tensor.shape().size()) : dim;
}

/// The group's shards reduced. `owner_of(index)` is the rank whose chunk has that element.
Shard reduced(DType dtype, ReduceType op, const std::vector<Shard>& shards,
              const std::vector<int>& group, Topology topology, const auto& owner_of) {
  Shard result(shards[group.front()].size());
  std::vector<Bits> by_rank(group.size());
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    std::ranges::transform(group, by_rank.begin(), [&](int device) { return shards[device][i]; });
    result[i] = reduce(dtype, op, by_rank, topology, static_cast<int>(owner_of(i)));
  }
  return result;
}

/// What each device should end up with.
struct Expected {
  explicit Expected(const Tensor& input)
      : shapes(input.mesh()->size()), shards(input.mesh()->size()) {}

  std::vector<Shape> shapes;
  std::vector<Shard> shards;
  bool any_nan = true;  ///< Whether one NaN may stand for another.
};

testing::AssertionResult matches(std::string_view op, const CallOptions& options,
                                 const Tensor& output, const Expected& expected) {
  const auto failure = [&](int device) {
    constexpr const char* kNames[] = {"ring", "line", "direct"};
    return testing::AssertionFailure()
           << kNames[static_cast<int>(options.topology)] << ' ' << op << " of " << output.dtype()
           << " on a " << output.mesh()->shape() << " mesh: device " << device << " has shape "
           << to_string(output.shape(device));
  };
  if (options.output && output != *options.output) return failure(0) << " in a new tensor";
  const std::vector<Shard> shards = download(output);
  for (int device = 0; device < std::ssize(shards); ++device) {
    if (output.shape(device) != expected.shapes[device]) {
      return failure(device) << ", not " << to_string(expected.shapes[device]);
    }
    for (std::size_t i = 0; i < shards[device].size(); ++i) {
      const Bits got = shards[device][i];
      const Bits want = expected.shards[device][i];
      if (got == want || (expected.any_nan && same(output.dtype(), got, want))) continue;
      return failure(device) << concat(" and at ", i, " bits ", std::hex, got, ", not ", want);
    }
  }
  return testing::AssertionSuccess();
}

class GuardedHost : public Host {
 public:
  Tensor allocate(Mesh mesh, DType dtype, ShardShapes shapes) override {
    if (!mesh->gpus().empty()) return Host::allocate(std::move(mesh), dtype, std::move(shapes));
    constexpr std::align_val_t kCacheLine{64};
    const auto blocks = std::make_shared<std::vector<std::shared_ptr<void>>>();
    std::vector<std::byte*> shards;
    for (int device = 0; device < mesh->size(); ++device) {
      void* block = operator new(byte_size(shapes[device], dtype), kCacheLine);
      blocks->emplace_back(block, [](void* freed) { operator delete(freed, kCacheLine); });
      shards.push_back(static_cast<std::byte*>(block));
    }
    return Tensor::borrow(std::move(mesh), dtype, std::move(shapes), std::move(shards), blocks);
  }
};

CallOptions hosted(CallOptions options) {
  if (options.host == nullptr) options.host = &test_host();
  return options;
}

}  // namespace

Host& test_host() {
#ifdef __SANITIZE_ADDRESS__
  static GuardedHost host;
#else
  static Host host;
#endif
  return host;
}

std::vector<std::vector<int>> groups_of(const Tensor& tensor,
                                        std::optional<std::int64_t> cluster_axis) {
  const MeshDevice& mesh = *tensor.mesh();
  const std::int64_t columns = mesh.shape().dims().back();
  std::vector<std::vector<int>> groups(mesh.size());
  for (int device = 0; device < mesh.size(); ++device) {
    const bool whole = !cluster_axis || mesh.shape().dims().size() == 1;
    const auto line = cluster_axis == 0 ? device % columns : device / columns;
    groups[whole ? 0 : line].push_back(device);
  }
  std::erase(groups, std::vector<int>{});
  return groups;
}

std::vector<Shard> download(const Tensor& tensor) {
  const std::size_t size = word_size(tensor.dtype());
  std::vector<Shard> shards(tensor.mesh()->size());
  for (int device = 0; device < std::ssize(shards); ++device) {
    std::vector<std::byte> bytes(tensor.bytes(device));
    tensor.read(device, bytes);
    Shard& shard = shards[device] = Shard(bytes.size() / size);
    for (std::size_t i = 0; i < shard.size(); ++i) std::memcpy(&shard[i], &bytes[i * size], size);
  }
  return shards;
}

void upload(const Tensor& tensor, const std::vector<Shard>& shards) {
  const std::size_t size = word_size(tensor.dtype());
  for (int device = 0; device < std::ssize(shards); ++device) {
    const Shard& shard = shards[device];
    std::vector<std::byte> bytes(shard.size() * size);
    for (std::size_t i = 0; i < shard.size(); ++i) std::memcpy(&bytes[i * size], &shard[i], size);
    tensor.write(device, bytes);
  }
}

Shard every_code(DType dtype) {
  Shard codes(Bits{1} << 8 * element_size(dtype));
  std::iota(codes.begin(), codes.end(), 0);
  return codes;
}

Tensor random_tensor(const Mesh& mesh, DType dtype, ShardShapes shapes) {
  const Tensor tensor = test_host().allocate(mesh, dtype, std::move(shapes));
  std::mt19937_64 random(tensor.bytes(0) * mesh->size());
  std::vector<Shard> shards(mesh->size());
  for (int device = 0; device < mesh->size(); ++device) {
    shards[device].resize(tensor.bytes(device) / word_size(dtype));
    for (Bits& bits : shards[device]) bits = random_element(dtype, mesh->size(), random);
  }
  upload(tensor, shards);
  return tensor;
}

testing::AssertionResult gathers(const Tensor& input, int dim, const CallOptions& options) {
  const int axis = axis_of(input, dim);
  const std::vector<Shard> shards = download(input);
  Expected expected(input);
  expected.any_nan = false;
  for (const std::vector<int>& group : groups_of(input, options.cluster_axis)) {
    Shape shape = input.shape(group.front());
    shape[axis] = 0;
    for (const int device : group) shape[axis] += input.shape(device)[axis];

    Shard joined;
    const std::int64_t rows = volume(std::span(shape).first(axis));
    for (std::int64_t row = 0; row < rows; ++row) {
      for (const int device : group) {
        const std::int64_t length = std::ssize(shards[device]) / rows;
        const auto begin = shards[device].begin() + row * length;
        joined.insert(joined.end(), begin, begin + length);
      }
    }
    for (const int device : group) {
      expected.shapes[device] = shape;
      expected.shards[device] = joined;
    }
  }
  return matches("all_gather", options, all_gather(input, dim, hosted(options)), expected);
}

testing::AssertionResult reduce_scatters(const Tensor& input, int dim, ReduceType op,
                                         const CallOptions& options) {
  const int axis = axis_of(input, dim);
  const std::vector<Shard> shards = download(input);
  Expected expected(input);
  for (const std::vector<int>& group : groups_of(input, options.cluster_axis)) {
    const Shape& shape = input.shape(group.front());
    const std::int64_t inner = volume(std::span(shape).subspan(axis + 1));
    const std::int64_t length = ceil_div(shape[axis], std::ssize(group));
    const auto owner_of = [&](std::int64_t i) { return i / inner % shape[axis] / length; };

    const Shard whole = reduced(input.dtype(), op, shards, group, options.topology, owner_of);
    for (std::int64_t i = 0; i < std::ssize(whole); ++i) {
      expected.shards[group[owner_of(i)]].push_back(whole[i]);
    }
    std::int64_t left = shape[axis];
    for (const int device : group) {
      expected.shapes[device] = shape;
      expected.shapes[device][axis] = std::min(length, left);
      left -= std::min(length, left);
    }
  }
  return matches("reduce_scatter", options, reduce_scatter(input, dim, op, hosted(options)),
                 expected);
}

testing::AssertionResult all_reduces(const Tensor& input, ReduceType op, const CallOptions& options,
                                     AllReduceStrategy strategy) {
  const std::vector<Shard> shards = download(input);
  Expected expected(input);
  for (const std::vector<int>& group : groups_of(input, options.cluster_axis)) {
    const Shape& shape = input.shape(group.front());
    std::vector<Chunk> chunks;
    cut_flat({0, volume(shape)}, static_cast<int>(group.size()), chunks);
    const Shard whole = reduced(input.dtype(), op, shards, group, options.topology,
                                [&](std::int64_t i) { return i / chunks.front().count; });
    for (const int device : group) {
      expected.shapes[device] = shape;
      expected.shards[device] = whole;
    }
  }
  return matches("all_reduce", options, all_reduce(input, op, hosted(options), strategy), expected);
}

testing::AssertionResult all_ops_work(const Tensor& input, int dim, const CallOptions& options) {
  if (auto result = gathers(input, dim, options); !result) return result;
  if (auto result = reduce_scatters(input, dim, ReduceType::Sum, options); !result) return result;
  return all_reduces(input, ReduceType::Sum, options);
}

}  // namespace ttnn_ccl::test
