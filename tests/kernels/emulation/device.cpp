// A device on which the GPU's own kernels, and the arguments meant for its libraries, run on the host.
#include <set>

#include <shale/kernels/all.h>
#include <shale/kernels/cuda/plain_attention.h>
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

CudnnPointers pointers_of(const Attention& task) {
  return {task.q.data, task.k.data, task.v.data, task.out.data, task.log_sums.data};
}

CudnnPointers pointers_of(const AttentionBackward& task) {
  const auto [q, k, v, out, stats, dout, dq, dk, dv] = pointers_of(task.forward);
  return {q, k, v, out, stats, task.dout.data, task.dq.data, task.dk.data, task.dv.data};
}

template <class Task>
void define_attention(Device& device) {
  device.define<Task>(
      [&device](const Task& task, Stream& /*stream*/, std::byte* workspace) {
        const std::vector<cuda::FusedCall> calls = cuda::plan_fused_calls(forward_of(task), 90);
        if (calls.empty()) cuda::queue_plain_attention(device, task, workspace);
        for (const auto& call : calls)
          emulate_cudnn(call.shape, call.table(forward_of(task)).data(), pointers_of(task));
      },
      [](const Task& task) { return blocked_workspace_bytes(forward_of(task), cuda::plain_tile); });
}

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
      DeviceKind::cpu, std::make_unique<GuardedAllocator>(),
      Device::Streams{make_immediate_stream(), make_immediate_stream(), make_immediate_stream()});
  define_each(*device, AllKernels{});
  device->define<Gemm>([](const Gemm& gemm, Stream& /*stream*/, std::byte* /*workspace*/) {
    emulate_cublaslt(cuda::GemmLayout::of(gemm), cuda::GemmOperands::of(gemm), gemm.bias.data);
  });
  define_attention<Attention>(*device);
  define_attention<AttentionBackward>(*device);
  return device;
}

}  // namespace shale::testing
