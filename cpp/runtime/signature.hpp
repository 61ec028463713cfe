// How processes find out that they have made different calls.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/launch.hpp"

namespace ttnn_ccl {

/// Adds `values` to a hash, which need only tell honest calls apart.
constexpr void mix_into(std::uint64_t& hash, auto... values) {
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
  ((hash = (hash ^ hash >> 32 ^ static_cast<std::uint64_t>(values)) * kOdd), ...);
}

/// What the ranks must agree on before a call moves data.
struct Signature {
  explicit Signature(std::string_view name = {}, std::optional<DType> dtype = {},
                     bool on_gpu = false);
  static Signature of(const Launch& launch);

  bool operator==(const Signature&) const = default;
  /// A hash of all fields, and of the call's `number`.
  std::uint64_t digest(std::uint64_t number) const;

  std::array<char, 24> op{};
  std::int64_t count = -1;   ///< Of elements, where the call has one.
  std::uint64_t layout = 0;  ///< A hash of the program, the groups and the chunks' sizes.
  std::int16_t root = -1;
  std::optional<DType> dtype;
  std::optional<ReduceType> reduction{};
  bool on_gpu;
};

/// Such as `all_reduce(1024 x float32, Sum, on the CPU)`.
std::ostream& operator<<(std::ostream& out, const Signature& signature);

/// What a rank tells all others at the start of a call.
struct Header {
  static constexpr int kMaxWords = 2 * kMaxDevices;

  void set(const Signature& called, std::uint64_t number, std::span<const std::int64_t> given);
  std::span<const std::int64_t> given_words() const { return std::span(words).first(word_count); }

  bool is_of(const Signature& called, std::uint64_t number) const {
    return signature == called && call == number;
  }
  bool matches(const Header& other) const { return is_of(other.signature, other.call); }

  Signature signature = Signature();
  std::uint64_t call;  ///< Counts the rank's calls, and those that it has refused.
  std::int64_t word_count;
  std::int64_t words[kMaxWords];
};

/// Says how the headers of two ranks differ. All ranks compare with the first, so that they find
/// the same fault.
std::string describe_mismatch(const Header& first, int first_rank, const Header& other, int rank);

}  // namespace ttnn_ccl
