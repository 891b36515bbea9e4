#pragma once

#include <shale/runtime/device.h>

namespace shale::kernels::cpu {

// Teaches a HostDevice every kernel, the GEMM and attention.
void define_tasks(Device& device);

}  // namespace shale::kernels::cpu
