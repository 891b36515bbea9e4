#pragma once

#include <shale/runtime/device.h>

namespace shale::kernels::cuda {

// Makes a meta device ask for the workspaces that cuBLASLt and cuDNN would. It needs no GPU, toolkit or driver.
void define_planned_libraries(Device& meta);

}  // namespace shale::kernels::cuda
