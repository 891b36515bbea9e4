#include <algorithm>

#include <shale/kernels/cuda/fused_attention.h>
#include <shale/kernels/cuda/plain_attention.h>
#include <shale/kernels/cuda/tasks.h>

namespace shale::kernels::cuda {
namespace {

// Chooses between cuDNN and the plain path. Forward and backward always choose alike, which their statistics need.
class Dispatcher {
 public:
  explicit Dispatcher(GpuDevice& device) : device_(device) {}

  template <class Task>
  int64_t workspace_bytes(const Task& task) {
    const std::vector<FusedCall> calls = fused_calls(forward_of(task));
    int64_t bytes = calls.empty() ? blocked_workspace_bytes(forward_of(task), plain_tile) : 0;
    for (const FusedCall& call : calls) {
      const int64_t own = fused_.workspace_bytes(call.shape, std::is_same_v<Task, AttentionBackward>);
      bytes = larger(bytes, call.shape.table_bytes() + own);
    }
    return bytes;
  }

  template <class Task>
  void queue(const Task& task, Stream& stream, std::byte* workspace) {
    const std::vector<FusedCall> calls = fused_calls(forward_of(task));
    if (calls.empty()) return queue_plain_attention(device_, task, workspace);
    for (const FusedCall& call : calls) {
      device_.upload(call.table(forward_of(task)), workspace);
      fused_.queue(task, call.shape, workspace, workspace + call.shape.table_bytes(), shale::cuda::native(stream));
    }
  }

 private:
  std::vector<FusedCall> fused_calls(const Attention& task) {
    std::vector<FusedCall> calls = plan_fused_calls(task, device_.architecture());
    if (!std::ranges::all_of(calls, [&](const FusedCall& call) { return fused_.supports(call.shape); })) calls.clear();
    return calls;
  }

  GpuDevice& device_;
  FusedAttention fused_;
};

template <class Task>
void define(GpuDevice& device, const std::shared_ptr<Dispatcher>& dispatcher) {
  device.define<Task>(
      [=](const Task& task, Stream& stream, std::byte* workspace) { dispatcher->queue(task, stream, workspace); },
      [=](const Task& task) { return dispatcher->workspace_bytes(task); });
}

}  // namespace

void define_attention(GpuDevice& device) {
  const auto dispatcher = std::make_shared<Dispatcher>(device);
  define<Attention>(device, dispatcher);
  define<AttentionBackward>(device, dispatcher);
}

}  // namespace shale::kernels::cuda
