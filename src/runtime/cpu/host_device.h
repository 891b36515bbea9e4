#pragma once

#include <shale/runtime/device.h>

namespace shale {

// The CPU. Its streams are HostStreams.
class HostDevice : public Device {
 public:
  HostDevice(std::unique_ptr<Allocator> allocator, Streams streams)
      : Device(std::move(allocator), std::move(streams)) {}

  DeviceKind kind() const override { return DeviceKind::cpu; }
  std::string description() const override;
  std::string libraries() const override;
  bool has_fast_bf16() const override;
  std::unique_ptr<Communicator> connect(const World& world) override;
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void copy_aside(const std::byte* from, std::byte* to, int64_t bytes) const override;
  void transfer(const std::byte* from, std::byte* to, int64_t bytes, Stream& stream) override;
  int64_t free_bytes() const override;

 private:
  int sharers_ = 1;
};

}  // namespace shale
