#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

#include "runtime/executor.hpp"

namespace ttnn_ccl::shm {

/// What the ranks of a group must agree on before a call moves data. It fits in a cache line.
struct Signature {
  explicit Signature(std::string_view name = {});
  static Signature of(const Launch& launch);

  bool operator==(const Signature&) const = default;

  std::array<char, 24> op{};
  std::int64_t count = -1;   ///< Of elements, where the call has one.
  std::uint64_t layout = 0;  ///< A hash of the program, the groups and the chunks' sizes.
  std::int16_t root = -1;
  std::optional<DType> dtype{};
  std::optional<ReduceType> reduction{};
  bool on_gpu = false;
};

/// Such as `all_reduce(1024 x float32, Sum, on the CPU)`.
std::ostream& operator<<(std::ostream& out, const Signature& signature);

}  // namespace ttnn_ccl::shm
