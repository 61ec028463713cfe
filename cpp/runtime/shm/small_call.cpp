#include "runtime/shm/small_call.hpp"

#include "runtime/cpu/flows.hpp"
#include "runtime/cpu/threads.hpp"

namespace ttnn_ccl::shm {
namespace {

/// One rank's part. In an enclosure, each of the group's chunks has its place, end to end.
class SmallCall {
 public:
  SmallCall(const Launch& launch, int device)
      : launch_(launch),
        group_(launch.groups.group_of(device)),
        rank_(launch.groups.rank_of(device)),
        element_bytes_(element_size(launch.dtype)) {}

  void enclose(std::byte* enclosure) const {
    for_each_chunk([&](int index, const Chunk& chunk, const Flow& flow, std::int64_t place) {
      const bool stays_here = flow.receivers == 1 && flow.first_receiver == rank_;
      if (stays_here || !contributors(launch_.program->key(), index).contains(rank_)) return;
      cpu::FlowTransfer copy(launch_.dtype, launch_.op, 1, Flow{});
      copy.add_source(Buffer::Input, input());
      copy.add_destination(Buffer::Staging, enclosure + place);
      copy.run(chunk, {0, chunk.count}, false);
    });
  }

  void compute_output(const Group& processes) const {
    const cpu::StrictFloats strict;
    const Groups& groups = launch_.groups;
    for_each_chunk([&](int index, const Chunk& chunk, const Flow& flow, std::int64_t place) {
      if (!receivers(launch_.program->key(), index).contains(rank_)) return;
      if (flow.sources == 1 && flow.first == rank_ &&
          chunk.is_in_place(input(), output(), element_bytes_)) {
        return;
      }
      cpu::FlowTransfer transfer(launch_.dtype, launch_.op, groups.size, flow);
      for (int source = 0; source < flow.sources; ++source) {
        if (const int peer = flow.source_rank(source, groups.size); peer == rank_) {
          transfer.add_source(Buffer::Input, input());
        } else {
          transfer.add_source(Buffer::Staging,
                              processes.enclosure_of(groups.device(group_, peer)) + place);
        }
      }
      transfer.add_destination(Buffer::Output, output());
      transfer.run(chunk, {0, chunk.count}, false);
    });
  }

 private:
  std::byte* input() const { return launch_.input(group_, rank_); }
  std::byte* output() const { return launch_.output(group_, rank_); }

  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    std::int64_t place = 0;
    for (int index = 0; const Chunk& chunk : launch_.chunks_of(group_)) {
      if (chunk.count > 0) visit(index, chunk, launch_.program->flows()[index], place);
      place += chunk.count * element_bytes_;
      ++index;
    }
  }

  const Launch& launch_;
  int group_;
  int rank_;
  std::int64_t element_bytes_;
};

}  // namespace

bool is_small_call(const Launch& launch) {
  if (launch.gpu || launch.fusion || launch.groups.size == 1) return false;
  std::int64_t elements = 0;
  for (const Chunk& chunk : launch.chunks) elements += chunk.count;
  return elements * element_size(launch.dtype) <= Group::kEnclosureBytes;
}

void run_small_call(const Launch& launch, Group& group) {
  const SmallCall call(launch, group.options().rank);
  call.enclose(group.next_enclosure());
  group.agree(Signature::of(launch));
  call.compute_output(group);
}

}  // namespace ttnn_ccl::shm
