#include <dlfcn.h>

#include <shale/kernels/cpu/tasks.h>
#include <shale/kernels/cuda/entry.h>
#include <shale/kernels/devices.h>
#include <shale/runtime/cpu/host_device.h>
#include <shale/runtime/cpu/host_stream.h>

namespace shale {
namespace {

std::unique_ptr<Device> open_host(DeviceKind kind, std::unique_ptr<AddressRange> memory, Device::Streams streams) {
  auto device = std::make_unique<HostDevice>(kind, std::make_unique<Arena>(std::move(memory)), std::move(streams));
  kernels::cpu::define_tasks(*device);
  return device;
}

}  // namespace

std::unique_ptr<Device> open_cpu() {
  return open_host(DeviceKind::cpu, reserve_host_memory(),
                   {make_immediate_stream(), make_worker_stream(), make_worker_stream()});
}

std::unique_ptr<Device> open_meta() {
  return open_host(DeviceKind::meta, reserve_meta_memory(),
                   {make_meta_stream(), make_meta_stream(), make_meta_stream()});
}

std::unique_ptr<Device> open_cuda(int local_rank) {
  // The driver is asked first, because merely loading cuBLASLt costs a process 200 MiB.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) throw NoGpu("no NVIDIA driver was found");
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  if (const int status = start(0); status != 0) throw NoGpu("the NVIDIA driver found no GPU (error {})", status);

  if (!SHALE_WITH_CUDA) throw NoGpu("there is a GPU, but this Shale was built without the CUDA toolkit");
  // Found through the program's run path. It is never unloaded: exceptions and devices refer to its code.
  void* back_end = dlopen("libshale_cuda.so", RTLD_NOW);
  if (back_end == nullptr) {
    throw Error(
        "there is a GPU, but the CUDA back end does not load: {}. Put the missing library's folder in "
        "LD_LIBRARY_PATH, or set train.device to cpu",
        dlerror());
  }
  const auto open = reinterpret_cast<decltype(&shale_open_cuda)>(dlsym(back_end, "shale_open_cuda"));
  return std::unique_ptr<Device>(open(local_rank));
}

}  // namespace shale
