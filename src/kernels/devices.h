#pragma once

#include <memory>

#include <shale/runtime/device.h>
#include <shale/runtime/error.h>

// Devices that know all of Shale's tasks.
namespace shale {

std::unique_ptr<Device> open_cpu();
// Allocates as the CPU would, with no memory behind it, and computes nothing.
std::unique_ptr<Device> open_meta();

// Says why there is no GPU to use.
class NoGpu : public Error {
 public:
  using Error::Error;
};

// The ranks of a host take its GPUs in turn. Throws NoGpu when there is no driver, GPU or CUDA back end.
std::unique_ptr<Device> open_cuda(int local_rank);

}  // namespace shale
