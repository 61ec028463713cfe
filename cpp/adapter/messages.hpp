// Sends and receives: by the endpoint on one host, and by gloo or NCCL between hosts.
#pragma once

#include <ATen/record_function.h>

#include "adapter/call_queue.hpp"
#include "adapter/parts.hpp"

namespace ttnn_ccl::adapter {

inline at::Tensor buffer_for(bool is_send, const at::Tensor& tensor, at::Device place) {
  if (is_plain(tensor) && tensor.device() == place) return tensor;
  return is_send ? plain_copy(tensor, place) : allocate(tensor, tensor.sizes(), place);
}

/// A tensor on a GPU goes through the host's memory. A future's callback may send or receive in
/// turn, so it runs on `callbacks`, and not on the thread that moves the data.
inline WorkPtr post_to_endpoint(const BackendParts& parts,
                                const std::shared_ptr<CallQueue>& callbacks, int rank,
                                milliseconds timeout, bool is_send, const at::Tensor& tensor,
                                int peer, int tag) {
  const bool is_any = peer == Message::kAnyRank && !is_send;
  const char* title = is_send  ? "ttnn_ccl:send"
                      : is_any ? "ttnn_ccl:recvAnySource"
                               : "ttnn_ccl:recv";
  const auto work = c10::make_intrusive<Work>(
      parts.endpoint, rank, is_send ? OpType::SEND : OpType::RECV,
      at::hasCallbacks() ? title : nullptr, Tensors{tensor}, Tensors{tensor});
  work->set_limit(
      {timeout, concat(is_send ? "send: " : "recv: ",
                       is_any ? "no rank answered" : concat("rank ", peer, " did not answer"))});
  const at::Tensor buffer = buffer_for(is_send, tensor, at::kCPU);
  const auto stream =
      tensor.is_cuda() ? std::optional(current_stream(tensor.device())) : std::nullopt;
  const auto on_end = [=](int source, std::exception_ptr error) {
    c10::OptionalStreamGuard on_stream;
    try {
      if (stream) on_stream.reset_stream(*stream);
      if (!error && !is_send && !buffer.is_same(tensor)) copy_into(tensor, buffer);
    } catch (const c10::Error&) {
      error = std::current_exception();
    }
    work->end(std::move(error), source);
    if (work->try_end_future() || Py_IsInitialized() == 0) return;
    callbacks->submit({}, [=] {
      const c10::OptionalStreamGuard on_same_stream(stream);
      work->end_future();
    });
  };
  parts.endpoint->post({is_send, peer, tag, dtype_name(tensor), tensor.element_size(),
                        part_of(buffer), on_end, [work] { work->limit_future(); }});
  return work;
}

/// gloo and NCCL take a tensor's memory as it lies, and gloo only the host's.
inline WorkPtr post_to_fallback(const BackendParts& parts, bool is_send, const at::Tensor& tensor,
                                int peer, int tag) {
  const bool is_nccl = tensor.is_cuda() && parts.for_gpu != parts.for_cpu;
  Tensors buffers{buffer_for(is_send, tensor, is_nccl ? tensor.device() : at::kCPU)};
  c10d::Backend& backend = parts.fallback_for(buffers[0]);
  if (is_send) return backend.send(buffers, peer, tag);
  WorkPtr work = peer == Message::kAnyRank ? backend.recvAnysource(buffers, tag)
                                           : backend.recv(buffers, peer, tag);
  if (buffers[0].is_same(tensor)) return work;
  return c10::make_intrusive<JointWork>(JointWork::Works{work}, Tensors{tensor},
                                        [=] { copy_into(tensor, buffers[0]); });
}

}  // namespace ttnn_ccl::adapter
