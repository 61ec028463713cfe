// The one compute op that is not left to torch: a few float32 rows times a weight, on the CPU.
#include <utility>

#include "bindings/bindings.hpp"
#include "bindings/torch.hpp"
#include "runtime/cpu/memory.hpp"
#include "runtime/cpu/product.hpp"

namespace ttnn_ccl::bindings {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);
constexpr std::int64_t kMaxRows = 16;  // With more, arithmetic counts, at which BLAS is better.

bool is_plain_stack(py::handle tensor, const dlpack::View& view) {
  return view.device_type == dlpack::DeviceType::Cpu && view.data != nullptr &&
         torch::core_dtype(view) == DType::Float32 && torch::is_dense(tensor, view, 1);
}

/// `x @ weight.mT` for stacks of [..., width] and [outputs, width], or None for any others.
py::object try_product(py::handle x, py::handle weight) {
  const Counted counted("linear");
  const dlpack::View a = torch::view_of("linear", x);
  const dlpack::View b = torch::view_of("linear", weight);
  if (a.rank < 3 || b.rank != 3 || !is_plain_stack(x, a) || !is_plain_stack(weight, b)) {
    return py::none();
  }
  const std::int64_t devices = b.shape[0];
  const std::int64_t outputs = b.shape[1];
  const std::int64_t width = b.shape[2];
  Shape shape(a.shape, a.shape + a.rank);
  const std::int64_t rows = volume(std::span(shape).subspan(1, a.rank - 2));
  if (shape.front() != devices || shape.back() != width || rows > kMaxRows ||
      width * kFloatBytes % kernels::cpu::kLineBytes != 0) {
    return py::none();
  }

  const auto memory = cpu::allocate(devices * rows * outputs * kFloatBytes);
  const cpu::Products products{{data_of(b), data_of(a), reinterpret_cast<float*>(memory.get()),
                                outputs, width * kFloatBytes, rows, outputs},
                               devices,
                               b.strides[0] * kFloatBytes,
                               a.strides[0] * kFloatBytes};
  {
    const WithoutGil released;
    cpu::run(products);
  }
  shape.back() = outputs;
  return torch::wrap(memory.get(), memory, torch::element_type(DType::Float32), {shape});
}

}  // namespace

void bind_product(py::module_& module) { module.def("try_product", &try_product); }

}  // namespace ttnn_ccl::bindings
