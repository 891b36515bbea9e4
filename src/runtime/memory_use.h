#pragma once

#include <array>

#include <shale/runtime/integers.h>

namespace shale {

// What a block of a device's memory is for.
enum class Use : uint8_t { weights, gradients, optimizer, gathered, activations, workspace };

constexpr std::array use_names{"weights", "gradients", "optimizer", "gathered", "activations", "workspace"};

using BytesByUse = std::array<int64_t, use_names.size()>;

}  // namespace shale
