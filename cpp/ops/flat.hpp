#pragma once

#include "core/flat_call.hpp"
#include "ops/host.hpp"

namespace ttnn_ccl {

/// Runs `call` on a mesh across processes. Only its chunks differ from those of the mesh's own ops.
void run_flat(const FlatCall& call, MeshDevice& mesh, Host& host);

}  // namespace ttnn_ccl
