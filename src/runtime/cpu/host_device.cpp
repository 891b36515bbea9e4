#include <algorithm>
#include <vector>

#include <dnnl.h>
#include <omp.h>

#include <shale/runtime/cpu/host_device.h>
#include <shale/runtime/cpu/host_memory.h>
#include <shale/runtime/cpu/processor.h>
#include <shale/runtime/mpi/communicator.h>
#include <shale/runtime/world.h>

namespace shale {

std::string HostDevice::description() const {
  const int threads = omp_get_max_threads();
  return fmt::format("cpu ({} thread{} a rank)", threads, threads == 1 ? "" : "s");
}

std::string HostDevice::libraries() const {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{} {} bf16 instructions", version->major, version->minor, version->patch,
                     has_fast_bf16() ? "with" : "without");
}

bool HostDevice::has_fast_bf16() const { return processor_has_bf16(); }

std::unique_ptr<Communicator> HostDevice::connect(const World& world) {
  sharers_ = world.local_size();
  return connect_over_mpi(world);
}

void HostDevice::upload(std::span<const std::byte> from, std::byte* to) {
  compute_stream().enqueue(
      [bytes = std::vector(from.begin(), from.end()), to] { std::copy_n(bytes.data(), bytes.size(), to); });
}

void HostDevice::download(const std::byte* from, std::span<std::byte> to) {
  transfer(from, to.data(), std::ssize(to), compute_stream());
  compute_stream().synchronize();
}

void HostDevice::copy_aside(const std::byte* from, std::byte* to, int64_t bytes) const { std::copy_n(from, bytes, to); }

void HostDevice::transfer(const std::byte* from, std::byte* to, int64_t bytes, Stream& stream) {
  stream.enqueue([=] { std::copy_n(from, bytes, to); });
}

int64_t HostDevice::free_bytes() const { return available_host_bytes() / sharers_; }

}  // namespace shale
