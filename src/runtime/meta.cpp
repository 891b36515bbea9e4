#include <shale/runtime/cpu/host_stream.h>
#include <shale/runtime/meta.h>

namespace shale {
namespace {

class MetaMemory final : public AddressRange {
 public:
  // Outside any process's address space, so that touching a meta tensor stops the program on the spot.
  std::byte* base() const override { return reinterpret_cast<std::byte*>(uintptr_t{1} << 62U); }
  bool commit(int64_t /*bytes*/) override { return true; }
};

}  // namespace

MetaDevice::MetaDevice(DeviceKind kind)
    : HostDevice(std::make_unique<Arena>(std::make_unique<MetaMemory>()),
                 {make_meta_stream(), make_meta_stream(), make_meta_stream()}),
      kind_(kind) {}

}  // namespace shale
