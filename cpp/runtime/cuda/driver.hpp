// For the calls that CUDA's runtime lacks. The driver is not linked, as there may be none.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "core/error.hpp"

namespace ttnn_ccl::cuda {

template <class Function>
Function* from_driver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) fail<Error>("the CUDA driver lacks ", name, "; update it");
  return reinterpret_cast<Function*>(function);
}

}  // namespace ttnn_ccl::cuda
