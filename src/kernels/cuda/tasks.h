#pragma once

#include <shale/runtime/cuda/device.h>

// Each teaches a GPU some of its tasks.
namespace shale::kernels::cuda {

using shale::cuda::GpuDevice;

void define_kernels(GpuDevice& device);
void define_gemm(GpuDevice& device);

}  // namespace shale::kernels::cuda
