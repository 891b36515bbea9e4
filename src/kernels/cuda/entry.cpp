#include <cublasLt.h>
#include <cudnn.h>

#include <shale/kernels/cuda/attention.h>
#include <shale/kernels/cuda/entry.h>
#include <shale/kernels/cuda/fused_attention.h>
#include <shale/kernels/cuda/tasks.h>
#include <shale/runtime/error.h>

namespace {

std::string version_text(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

shale::Device* shale_open_cuda(int local_rank) {
  using namespace shale;
  int gpus = 0;
  cuda::check(cudaGetDeviceCount(&gpus), "starting CUDA");
  cuda::check(cudaSetDevice(local_rank % gpus), "cudaSetDevice");
  auto device = std::make_unique<cuda::GpuDevice>(
      fmt::format("cuBLASLt {}, cuDNN {}", version_text(cublasLtGetVersion()), version_text(cudnnGetVersion())));
  if (device->architecture() < 80) {
    throw InputError("Shale needs compute capability 8.0 or later, which {} lacks. Set train.device to cpu",
                     device->description());
  }
  kernels::cuda::define_kernels(*device);
  kernels::cuda::define_gemm(*device);
  kernels::cuda::AttentionDispatcher<kernels::cuda::FusedAttention>::define_on(*device, device->architecture());
  return device.release();
}
