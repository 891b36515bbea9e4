#include "kernels/devices.h"

namespace shale::testing {

std::vector<std::string> device_names() { return {"cpu", "cuda"}; }

std::unique_ptr<Device> open_test_device(const std::string& name) { return name == "cpu" ? open_cpu() : open_cuda(0); }

}  // namespace shale::testing
