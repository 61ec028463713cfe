// Collectives on tensors that torch conjugates or negates lazily.
//
// torch's dispatcher replaces such a tensor with a copy. It does not know that collectives write
// their arguments, so the result would be lost. Our backend can take the view itself.
#pragma once

#include <ATen/native/MathBitsFallback.h>
#include <torch/library.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ttnn_ccl::adapter {

inline bool goes_to_our_backend(c10::ArrayRef<c10::IValue> arguments) {
  c10::IValue first = arguments.front();
  while (first.isList() && !first.toListRef().empty()) first = c10::IValue(first.toListRef()[0]);
  const auto group = std::ranges::find_if(arguments, &c10::IValue::isCustomClass);
  return first.isTensor() && group != arguments.end() &&
         group->toCustomClass<c10d::ProcessGroup>()
                 ->getBackend(first.toTensor().device().type())
                 ->getBackendName() == "ttnn_ccl";
}

/// Other backends get what torch would give them.
template <c10::DispatchKey kKey>
void pass_lazy_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  struct Resolve final : at::native::MathOpFallback {
    Resolve() : MathOpFallback(kKey, c10::toString(kKey)) {}
    bool is_bit_set(const at::Tensor& tensor) override { return tensor.key_set().has(kKey); }
  };
  if (!goes_to_our_backend(torch::jit::last(*stack, op.schema().arguments().size()))) {
    return Resolve().fallback_impl(op, keys, stack);
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

template <c10::DispatchKey kKey>
void register_lazy_views() {
  static torch::Library kernels(torch::Library::IMPL, "c10d", kKey, __FILE__, __LINE__);
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    if (op.getNamespace() != "c10d") continue;
    kernels.impl(c10::toString(op).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&pass_lazy_view<kKey>>());
  }
}

}  // namespace ttnn_ccl::adapter
