// The ProcessGroup of a group that has no backend but ours.
#pragma once

#include <c10/util/env.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#ifdef C10D_BACKEND_HAS_HOOKS  // From torch 2.14. Before, only torch's own backends can record.
#include <torch/csrc/distributed/c10d/hooks/FlightRecorderHook.hpp>
#endif

#include "adapter/backend.hpp"

namespace ttnn_ccl::adapter {

/// It differs from torch's own, `draft`, in its name: torch calls every plugin "custom".
inline c10::intrusive_ptr<c10d::ProcessGroup> group_of(const c10::intrusive_ptr<Backend>& backend,
                                                       const c10d::ProcessGroup& draft,
                                                       const std::vector<at::Device>& devices) {
  struct Group final : c10d::ProcessGroup {
    using ProcessGroup::ProcessGroup;
    // NOLINTNEXTLINE(readability-const-return-type): torch's signature
    const std::string getBackendName() const override { return "ttnn_ccl"; }
  };
  constexpr auto kType = c10d::ProcessGroup::BackendType::CUSTOM;
  auto group = c10::make_intrusive<Group>(draft.getStore(), backend->getRank(), backend->getSize());
  group->setDefaultBackend(kType);
  group->setBoundDeviceId(draft.getBoundDeviceId());
  for (const at::Device device : devices) group->setBackend(device.type(), kType, backend);
#ifdef C10D_BACKEND_HAS_HOOKS
  // Only on request, as a record takes longer than a small call.
  if (c10::utils::get_env("TORCH_FR_BUFFER_SIZE").value_or("0") != "0") {
    backend->keep_recorder(c10d::FlightRecorderHook::attach(group));
  }
#endif
  return group;
}

}  // namespace ttnn_ccl::adapter
