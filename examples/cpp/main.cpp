// An all-reduce and a reducer on a 2x4 mesh. docs/development.md says how to build this.
#include <iostream>
#include <span>
#include <ttnn_ccl.hpp>
#include <vector>

int main() {
  using namespace ttnn_ccl;
  const auto mesh = MeshDevice::open({2, 4});  // With {.gpus = {0}}, on a GPU.
  std::vector<float> values(1024, 1.0F);
  const Tensor ones = Tensor::empty(mesh, DType::Float32, Shape{1024});
  for (int device = 0; device < mesh->size(); ++device) {
    ones.write(device, std::as_bytes(std::span(values)));
  }
  const auto first_of = [&](const Tensor& tensor) {
    tensor.read(0, std::as_writable_bytes(std::span(values)));
    return values[0];
  };

  const Tensor row_sums = all_reduce(ones, ReduceType::Sum, {.cluster_axis = 1});
  std::cout << "all_reduce along a row: " << first_of(row_sums) << '\n';  // 4

  // Three updates on each of eight devices, for the price of one collective.
  const Reducer reducer = alloc_reducer(mesh, {1024}, DType::Float32);
  for (int step = 0; step < 3; ++step) reducer.update(ones);
  std::cout << "reducer: " << first_of(finalize_reducer(reducer)) << '\n';  // 24
}
