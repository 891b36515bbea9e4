#pragma once

#include <algorithm>

#include <shale/kernels/blocked_attention.h>
#include <shale/kernels/cuda/attention_layout.h>
#include <shale/kernels/log_sums.h>

namespace shale::kernels::cuda {

// Runs attention through `Fused`, which is cuDNN, or where that cannot (fp32 above all) as a series of the device's
// other tasks. Forward and backward always choose alike, which their statistics need.
template <class Fused>
class AttentionDispatcher {
 public:
  static void define_on(Device& device, int architecture) {
    const auto dispatcher = std::make_shared<AttentionDispatcher>(device, architecture);
    define<Attention>(device, dispatcher);
    define<AttentionBackward>(device, dispatcher);
  }

  AttentionDispatcher(Device& device, int architecture) : device_(device), architecture_(architecture) {}

 private:
  // Large, because each tile costs several launches.
  static constexpr TileSize tile{.rows = 2048, .keys = 1024};

  template <class Task>
  static void define(Device& device, const std::shared_ptr<AttentionDispatcher>& self) {
    device.define<Task>([=](const Task& task, Stream& stream, std::byte* space) { self->queue(task, stream, space); },
                        [=](const Task& task) { return self->workspace_bytes(task); });
  }

  template <class Task>
  int64_t workspace_bytes(const Task& task) {
    const std::vector<FusedCall> calls = fused_calls(forward_of(task));
    int64_t bytes = calls.empty() ? blocked_workspace_bytes(forward_of(task), tile) : 0;
    for (const FusedCall& call : calls) {
      const int64_t own = fused_.workspace_bytes(call.shape, std::is_same_v<Task, AttentionBackward>);
      bytes = larger(bytes, call.shape.table_bytes() + call.shape.padded_log_sum_bytes() + own);
    }
    return bytes;
  }

  template <class Task>
  void queue(const Task& task, Stream& stream, std::byte* workspace) {
    const std::vector<FusedCall> calls = fused_calls(forward_of(task));
    for (const FusedCall& call : calls) queue_fused(task, call, stream, workspace);
    if (!calls.empty()) return;
    BlockedAttention blocked(forward_of(task), tile, workspace, [&](const auto& step) { device_.run(step); });
    for (int64_t part = 0; part < blocked.parts(); ++part) blocked.run(part, task);
  }

  template <class Task>
  void queue_fused(const Task& task, const FusedCall& call, Stream& stream, std::byte* table) {
    constexpr bool backward = std::is_same_v<Task, AttentionBackward>;
    const FusedShape& shape = call.shape;
    const View kept = forward_of(task).log_sums;
    std::byte* const padded = table + shape.table_bytes();
    const auto move_log_sums = [&] {
      launch<MoveLogSums>(device_, DType::f32, {shape.sequences * shape.heads, shape.length}, kept,
                          View::dense(padded, DType::f32, shape.sequences * shape.heads, shape.length),
                          reinterpret_cast<const int64_t*>(table + shape.offsets_at(log_sum)), shape.heads,
                          shape.length, backward);
    };
    device_.upload(call.table(forward_of(task)), table);
    if (shape.pads_log_sums() && backward) move_log_sums();
    fused_.queue(task, shape,
                 {table, shape.pads_log_sums() ? padded : kept.data, padded + shape.padded_log_sum_bytes()}, stream);
    if (shape.pads_log_sums() && !backward) move_log_sums();
  }

  std::vector<FusedCall> fused_calls(const Attention& task) {
    std::vector<FusedCall> calls = plan_fused_calls(task, architecture_);
    if (!std::ranges::all_of(calls, [&](const FusedCall& call) { return fused_.supports(call.shape); })) calls.clear();
    return calls;
  }

  Device& device_;
  int architecture_;
  Fused fused_;
};

}  // namespace shale::kernels::cuda
