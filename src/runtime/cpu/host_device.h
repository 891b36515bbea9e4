#pragma once

#include <shale/runtime/device.h>

namespace shale {

// A device in this process: the CPU, or with streams that drop their work, meta. Its streams are HostStreams.
class HostDevice final : public Device {
 public:
  HostDevice(DeviceKind kind, std::unique_ptr<Allocator> allocator, Streams streams)
      : Device(std::move(allocator), std::move(streams)), kind_(kind) {}

  DeviceKind kind() const override { return kind_; }
  std::string description() const override;
  std::string libraries() const override;
  bool has_fast_bf16() const override;
  std::unique_ptr<Communicator> connect(const World& world) override;
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void download_aside(const std::byte* from, std::span<std::byte> to) const override;

 private:
  DeviceKind kind_;
};

// Addresses for as much memory as the host has, in huge pages where the system allows.
std::unique_ptr<AddressRange> reserve_host_memory();
// Addresses that must never be touched, and so never run out.
std::unique_ptr<AddressRange> reserve_meta_memory();

}  // namespace shale
