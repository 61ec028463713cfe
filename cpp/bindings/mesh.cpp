#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/torch_host.hpp"

namespace ttnn_ccl::bindings {
namespace {

std::shared_ptr<MeshDevice> open(Shape dims, std::vector<int> gpus, std::optional<bool> concurrent,
                                 std::int64_t timeout_ms) {
  MeshOptions options{.gpus = std::move(gpus), .timeout = std::chrono::milliseconds(timeout_ms)};
  if (concurrent) options.execution = *concurrent ? Execution::Concurrent : Execution::Tiled;
  return MeshDevice::open(MeshShape(std::move(dims)), std::move(options));
}

/// Uninitialised shards with the dtype of the tensor `like`.
py::object empty(const std::shared_ptr<MeshDevice>& mesh, std::vector<Shape> shapes,
                 py::handle like) {
  const Counted counted("tensor");
  TorchHost host("tensor", mesh);
  torch::ElementType type = torch::element_type(like, torch::view_of("tensor", like));
  const DType dtype = type.core;
  host.set_element_type(std::move(type));
  return host.finish(host.allocate(mesh, dtype, ShardShapes(std::move(shapes))));
}

}  // namespace

void bind_mesh(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  py::class_<MeshDevice, std::shared_ptr<MeshDevice>>(module, "Mesh")
      .def(py::init(&open))
      .def("check_open", &MeshDevice::check_open)
      .def("close", &MeshDevice::close, without_gil)
      .def("synchronize", &MeshDevice::synchronize, without_gil)
      .def("is_concurrent",
           [](const MeshDevice& mesh) { return mesh.execution() == Execution::Concurrent; })
      .def("empty", &empty)
      .def("enable_program_cache",
           [](MeshDevice& mesh, bool enabled) { mesh.program_cache().set_enabled(enabled); })
      .def("clear_program_cache", [](MeshDevice& mesh) { mesh.program_cache().clear(); })
      .def("program_cache_size", [](MeshDevice& mesh) { return mesh.program_cache().size(); });
}

}  // namespace ttnn_ccl::bindings
