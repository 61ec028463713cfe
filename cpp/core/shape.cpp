#include "core/shape.hpp"

#include "core/error.hpp"

namespace ttnn_ccl {
namespace {

// Leaves room to multiply by the device count, and to add offsets, without overflow.
constexpr std::int64_t kMaxBytes = std::int64_t{1} << 52;

}  // namespace

std::int64_t volume(std::span<const std::int64_t> dims) {
  std::int64_t product = 1;
  for (const std::int64_t dim : dims) {
    if (__builtin_mul_overflow(product, dim, &product)) {
      fail<OutOfMemoryError>("out of memory: shape ", to_string(dims), " is too large to count");
    }
  }
  return product;
}

std::int64_t byte_size(std::span<const std::int64_t> dims, DType dtype) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(volume(dims), element_size(dtype), &bytes) || bytes > kMaxBytes) {
    fail<OutOfMemoryError>("out of memory: no device can hold shape ", to_string(dims));
  }
  return bytes;
}

std::string to_string(std::span<const std::int64_t> dims) {
  std::string text = "[";
  for (const std::int64_t dim : dims) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(dim);
  }
  return text + "]";
}

}  // namespace ttnn_ccl
