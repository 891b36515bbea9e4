// A device on which the GPU's own kernels, and the arguments meant for its libraries, run on the host.
#include <set>

#include <shale/kernels/all.h>
#include <shale/kernels/cuda/attention.h>
#include <shale/kernels/cuda/team.h>
#include <shale/runtime/cpu/host_device.h>

#include "kernels/devices.h"
#include "kernels/emulation/block.h"
#include "kernels/emulation/libraries.h"
#include "support/poisoned_memory.h"

namespace shale::testing {
namespace {

using namespace kernels;

std::set<std::string> kernels_never_run;

template <class Kernel>
void emulate(const Launch<Kernel>& launch, Stream& /*stream*/, std::byte* /*workspace*/) {
  if (launch.grid.items > 0) kernels_never_run.erase(typeid(Kernel).name());
  const auto geometry = cuda::Geometry::of(launch.grid);
  with_element_type(launch.dtype, [&](auto element) {
    using T = decltype(element);
    const auto body = launch.aligned ? cuda::run_thread<T, true, Kernel, EmulatedThread>
                                     : cuda::run_thread<T, false, Kernel, EmulatedThread>;
    run_blocks(geometry.blocks, geometry.block_threads,
               [&](EmulatedThread thread) { body(launch.kernel, launch.grid.items, geometry, thread); });
  });
}

template <class... Kernels>
void define_each(Device& device, KernelList<Kernels...> /*list*/) {
  kernels_never_run = {typeid(Kernels).name()...};
  (device.define<Launch<Kernels>>(emulate<Kernels>), ...);
}

struct EmulatedCudnn {
  static bool supports(const cuda::FusedShape& /*shape*/) { return true; }
  static int64_t workspace_bytes(const cuda::FusedShape& /*shape*/, bool /*backward*/) { return 0; }

  static void queue(const Attention& task, const cuda::FusedShape& shape, cuda::FusedBuffers buffers, Stream& stream) {
    queue(AttentionBackward{task}, shape, buffers, stream);
  }
  static void queue(const AttentionBackward& task, const cuda::FusedShape& shape, cuda::FusedBuffers buffers,
                    Stream& /*stream*/) {
    const Attention& in = task.forward;
    emulate_cudnn(shape, buffers.table,
                  {in.q.data, in.k.data, in.v.data, in.out.data, buffers.log_sums, task.dout.data, task.dq.data,
                   task.dk.data, task.dv.data});
  }
};

class EveryKernelRuns : public ::testing::Environment {
  void TearDown() override {
    const auto& tests = *::testing::UnitTest::GetInstance();
    if (tests.test_to_run_count() < tests.total_test_count()) return;
    for (const std::string& kernel : kernels_never_run) ADD_FAILURE() << "no test launches " << kernel;
  }
};

[[maybe_unused]] const auto* const every_kernel_runs = ::testing::AddGlobalTestEnvironment(new EveryKernelRuns);

}  // namespace

std::vector<std::string> device_names() { return {"emulated"}; }

std::unique_ptr<Device> open_test_device(const std::string& /*name*/) {
  auto device = std::make_unique<HostDevice>(
      std::make_unique<GuardedAllocator>(),
      Device::Streams{make_immediate_stream(), make_immediate_stream(), make_immediate_stream()});
  define_each(*device, AllKernels{});
  device->define<Gemm>([](const Gemm& gemm, Stream& /*stream*/, std::byte* /*workspace*/) {
    emulate_cublaslt(cuda::GemmLayout::of(gemm), cuda::GemmOperands::of(gemm), gemm.bias.data);
  });
  cuda::AttentionDispatcher<EmulatedCudnn>::define_on(*device, 90);
  return device;
}

}  // namespace shale::testing
