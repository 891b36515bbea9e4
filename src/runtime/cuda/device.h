#pragma once

#include <array>

#include <cuda_runtime_api.h>

#include <shale/runtime/device.h>

namespace shale::cuda {

void check(cudaError_t status, const char* call);

int current_gpu();

// For the streams of a GpuDevice.
cudaStream_t native(Stream& stream);

// The GPU that is current on the calling thread.
class GpuDevice final : public Device {
 public:
  // `kernel_libraries` is for `libraries`.
  explicit GpuDevice(std::string kernel_libraries);
  ~GpuDevice() override;

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string description() const override;
  std::string libraries() const override;
  bool has_fast_bf16() const override { return true; }
  bool multiplies_fp8() const override { return architecture() >= 89; }
  std::unique_ptr<Communicator> connect(const World& world) override;
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void copy_aside(const std::byte* from, std::byte* to, int64_t bytes) const override;
  void transfer(const std::byte* from, std::byte* to, int64_t bytes, Stream& stream) override;
  std::shared_ptr<void> pin(std::span<std::byte> pages) override;
  int64_t free_bytes() const override;
  std::shared_ptr<void> annotate(const std::string& name) override;

  // 90 for compute capability 9.0.
  int architecture() const { return 10 * properties_.major + properties_.minor; }

 private:
  static constexpr int64_t segment_bytes = 8 * mib;

  int gpu_ = current_gpu();
  cudaDeviceProp properties_{};
  std::string kernel_libraries_;
  // Whether any ranks share a GPU, and how many use this one.
  bool shared_ = false;
  int64_t sharers_ = 1;

  // Uploads go through a ring of pinned segments, so that the host waits only if it gets a whole ring ahead.
  std::byte* pinned_ = nullptr;
  std::array<Event, 4> segment_read_;
  size_t segment_ = 0;
  int64_t segment_used_ = 0;
};

}  // namespace shale::cuda
