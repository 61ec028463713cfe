#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "adapter/endpoint.hpp"

namespace ttnn_ccl::adapter {

using Tensors = std::vector<at::Tensor>;
using Parts = c10::SmallVector<Part, 8>;
using Counts = std::vector<std::int64_t>;

inline DType dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat8_e4m3fn: return DType::Float8E4M3;
    case at::kBFloat16: return DType::BFloat16;
    case at::kHalf: return DType::Float16;
    case at::kFloat: return DType::Float32;
    case at::kDouble: return DType::Float64;
    case at::kChar: return DType::Int8;
    case at::kShort: return DType::Int16;
    case at::kInt: return DType::Int32;
    case at::kLong: return DType::Int64;
    case at::kByte: return DType::UInt8;
    case at::kUInt16: return DType::UInt16;
    case at::kUInt32: return DType::UInt32;
    case at::kUInt64: return DType::UInt64;
    case at::kBool: return DType::Bool;
    default:
      return static_cast<DType>(static_cast<int>(DType::Bytes1) +
                                std::countr_zero(tensor.itemsize()));
  }
}

inline std::string dtype_name(const at::Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

/// Such as `torch.float32 on cpu`.
inline std::string describe(const at::Tensor& tensor) {
  return concat("torch.", dtype_name(tensor), " on ", tensor.device());
}

inline Part part_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.numel()};
}

/// Whether the tensor's memory can be used as it lies.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         reinterpret_cast<std::uintptr_t>(tensor.data_ptr()) % tensor.itemsize() == 0;
}

/// Copies in the only mode in which tensors of any mode may be written.
inline const at::Tensor& copy_into(const at::Tensor& target, const at::Tensor& values) {
  const c10::InferenceMode unchecked;
  return target.copy_(values.view(target.sizes()));
}

inline at::Tensor allocate(const at::Tensor& like, at::IntArrayRef sizes, at::Device place) {
  const c10::InferenceMode unchecked;
  try {
    return like.new_empty(sizes, place);
  } catch (const c10::Error& error) {  // torch has no type for it on the CPU.
    fail<OutOfMemoryError>("no memory for a copy: ", error.what_without_backtrace());
  }
}

inline at::Tensor plain_copy(const at::Tensor& tensor, at::Device place) {
  const c10::InferenceMode unchecked;
  return allocate(tensor, tensor.sizes(), place).copy_(tensor);
}

inline void check_input(std::string_view op, const at::Tensor& tensor, const at::Tensor& first) {
  if (tensor.layout() != at::kStrided || !(tensor.is_cpu() || tensor.is_cuda())) {
    fail(op, ": a tensor is ", tensor.layout(), " on ", tensor.device(),
         "; use a strided one on the CPU or a GPU");
  }
  if (tensor.scalar_type() == first.scalar_type() && tensor.device() == first.device()) return;
  fail(op, ": one tensor is ", describe(first), " and one ", describe(tensor),
       "; all must have one dtype and device");
}

/// No dim may step by less than the dims with smaller strides span, as one of an expanded view
/// does.
inline void check_output(std::string_view op, const at::Tensor& tensor, const at::Tensor& first) {
  check_input(op, tensor, first);
  if (tensor.is_contiguous()) return;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    std::int64_t span = 0;
    for (std::int64_t other = 0; other < tensor.dim(); ++other) {
      if (other == dim || tensor.stride(other) > tensor.stride(dim)) continue;
      span += (tensor.size(other) - 1) * tensor.stride(other);
    }
    if (tensor.size(dim) == 1 || tensor.stride(dim) > span) continue;
    fail(op, ": an output overlaps itself; give each element memory of its own");
  }
}

/// Whether any two lie in ranges of addresses that meet. They may still only interleave.
inline bool may_overlap(const Tensors& tensors) {
  std::vector<std::pair<std::uintptr_t, std::uintptr_t>> ranges;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.layout() != at::kStrided || tensor.numel() == 0) continue;
    std::int64_t last = 0;
    for (std::int64_t dim = 0; dim < tensor.dim(); ++dim)
      last += (tensor.size(dim) - 1) * tensor.stride(dim);
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data_ptr());
    ranges.emplace_back(begin, begin + (last + 1) * tensor.itemsize());
  }
  std::ranges::sort(ranges);
  return std::ranges::adjacent_find(
             ranges, [](auto low, auto high) { return high.first < low.second; }) != ranges.end();
}

/// The tensors of one call as parts. Those that cannot be used as they lie go through a copy.
/// Outputs must be added before inputs.
class Operands {
 public:
  /// All tensors must have the dtype and the device of `first`.
  Operands(std::string_view op, const at::Tensor& first) : op_(op), first_(first) {}

  Part output(const at::Tensor& tensor) {
    check_output(op_, tensor, first_);
    if (is_plain(tensor)) return written_.emplace_back(part_of(tensor));
    return part_of(write_backs_.emplace_back(tensor, plain_copy(tensor, tensor.device())).second);
  }

  /// It is copied if it overlaps an output, unless it starts at `in_place`.
  Part input(const at::Tensor& tensor, const std::byte* in_place = nullptr) {
    check_input(op_, tensor, first_);
    const Part part = part_of(tensor);
    const auto overlaps = [&](const Part& other) {
      return std::less{}(part.data, end_of(other)) && std::less{}(other.data, end_of(part));
    };
    if (is_plain(tensor) && (part.data == in_place || std::ranges::none_of(written_, overlaps))) {
      return part;
    }
    return part_of(copies_.emplace_back(plain_copy(tensor, tensor.device())));
  }

  /// A part for each of `ranks`, in that order. Without `counts`, they are equal.
  Parts cut(Part whole, int ranks, const Counts& counts = {}) const {
    Parts parts(counts.empty() ? ranks : counts.size());
    Part rest = whole;
    for (std::size_t i = 0; i < parts.size() && rest.count >= 0; ++i) {
      parts[i] = {rest.data, counts.empty() ? whole.count / ranks : counts[i]};
      const bool fits = parts[i].count >= 0 && parts[i].count <= rest.count;
      rest = fits ? Part{end_of(parts[i]), rest.count - parts[i].count} : Part{nullptr, -1};
    }
    if (rest.count == 0) return parts;
    fail(op_, ": a tensor of ", whole.count, " elements cannot be cut into ",
         counts.empty() ? concat(ranks, " equal parts") : concat(at::IntArrayRef(counts)));
  }

  std::byte* end_of(Part part) const { return part.data + part.count * first_.element_size(); }

  /// Completes `call` with what the tensors have in common, runs it, and delivers the outputs.
  void run(Endpoint& endpoint, FlatCall call) const {
    call.dtype = dtype_of(first_);
    // Dtypes that are only bytes to the library are told apart by the call's name.
    const std::string name = call.dtype < DType::Bytes1 ? "" : concat(op_, " ", dtype_name(first_));
    call.name = name.empty() ? op_ : name;
    if (first_.is_cuda()) call.gpu = first_.get_device();
    endpoint.run(call);
    for (const auto& [target, copy] : write_backs_) copy_into(target, copy);
  }

 private:
  std::string_view op_;
  const at::Tensor& first_;
  Parts written_;
  Tensors copies_;
  std::vector<std::pair<at::Tensor, at::Tensor>> write_backs_;  // The target, and its copy.
};

}  // namespace ttnn_ccl::adapter
