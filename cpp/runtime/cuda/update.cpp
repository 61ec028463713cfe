#include "runtime/update.hpp"

#include <algorithm>

#include "kernels/cuda/update.hpp"
#include "runtime/cuda/api.hpp"
#include "runtime/cuda/geometry.hpp"

namespace ttnn_ccl::cuda {

void run(const Update& update, int gpu, Stream stream, BadIndex* bad_index) {
  const DeviceGuard guard(gpu);
  const UpdateRule& rule = update.rule;
  with_capacity(std::max(update.shares.size(), update.totals.size()), [&](auto capacity) {
    kernels::cuda::UpdateCall<capacity> call;
    call.rule = rule;
    call.total_count = static_cast<int>(update.totals.size());
    call.total_size = element_size(rule.total);
    call.value_size = element_size(rule.values);
    call.bad_index = bad_index;
    std::ranges::copy(update.shares, call.shares);
    std::ranges::copy(update.totals, call.totals);

    std::int64_t bits = 0;
    for (const Share& share : update.shares) bits |= bits_of(share.values);
    for (const Total& total : update.totals) {
      bits |= bits_of(total.data) | total.rows.begin * rule.width * call.value_size;
    }
    call.aligned = bits % kernels::cuda::kPackBytes == 0;
    check(kernels::cuda::launch(call, {static_cast<cudaStream_t>(stream), runs_hopper_code(gpu)}),
          "launching an update");
  });
}

}  // namespace ttnn_ccl::cuda
