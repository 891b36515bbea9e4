#pragma once

#include <shale/kernels/blocked_attention.h>

// Attention as a series of a device's other tasks, for what cuDNN cannot fuse: fp32 above all.
namespace shale::kernels::cuda {

// Large, because each tile costs several launches.
constexpr TileSize plain_tile{.rows = 2048, .keys = 1024};

template <class Task>
void queue_plain_attention(Device& device, const Task& task, std::byte* workspace) {
  BlockedAttention attention(forward_of(task), plain_tile, workspace, [&](const auto& step) { device.run(step); });
  for (int64_t part = 0; part < attention.parts(); ++part) attention.run(part, task);
}

}  // namespace shale::kernels::cuda
