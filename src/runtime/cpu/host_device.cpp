#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <vector>

#include <dnnl.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <shale/runtime/cpu/host_device.h>
#include <shale/runtime/cpu/host_stream.h>
#include <shale/runtime/cpu/processor.h>
#include <shale/runtime/error.h>
#include <shale/runtime/mpi/communicator.h>

namespace shale {
namespace {

// What can still be had without swapping, less a margin for everything that is not a tensor.
int64_t available_bytes() {
  std::ifstream file("/proc/meminfo");
  for (std::string key; file >> key;) {
    if (int64_t kibibytes = 0; key == "MemAvailable:" && file >> kibibytes) return kibibytes * kib - 128 * mib;
  }
  throw Error("cannot read /proc/meminfo");
}

class HostMemory final : public AddressRange {
 public:
  HostMemory() : mapping_(mmap(nullptr, size_ + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (mapping_ == MAP_FAILED) {
      throw Error("cannot reserve {} GiB of addresses: {}. Lift `ulimit -v`", size_ / gib, std::strerror(errno));
    }
    // Only advice: without huge pages everything still works.
    madvise(base(), size_, MADV_HUGEPAGE);
  }
  ~HostMemory() override { munmap(mapping_, size_ + huge_page); }

  std::byte* base() const override {
    const auto address = reinterpret_cast<int64_t>(mapping_);
    return static_cast<std::byte*>(mapping_) + (round_up(address, huge_page) - address);
  }

  bool commit(int64_t bytes) override {
    const int64_t pages = round_up(bytes, huge_page);
    if (pages <= committed_) return true;
    // The system would grant more than it has, and later kill the process without a word.
    if (pages > size_ || pages - committed_ > available_bytes()) return false;
    if (mprotect(base(), pages, PROT_READ | PROT_WRITE) != 0) return false;
    committed_ = pages;
    return true;
  }

 private:
  static constexpr int64_t huge_page = 2 * mib;

  int64_t size_ = round_up(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), huge_page);
  int64_t committed_ = 0;
  void* mapping_;
};

class MetaMemory final : public AddressRange {
 public:
  // Outside any process's address space, so that touching a meta tensor stops the program on the spot.
  std::byte* base() const override { return reinterpret_cast<std::byte*>(uintptr_t{1} << 62U); }
  bool commit(int64_t /*bytes*/) override { return true; }
};

}  // namespace

std::string HostDevice::description() const {
  if (kind_ == DeviceKind::meta) return "meta";
  const int threads = omp_get_max_threads();
  return fmt::format("cpu ({} thread{} a rank)", threads, threads == 1 ? "" : "s");
}

std::string HostDevice::libraries() const {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{} {} bf16 instructions", version->major, version->minor, version->patch,
                     has_fast_bf16() ? "with" : "without");
}

bool HostDevice::has_fast_bf16() const { return processor_has_bf16(); }

std::unique_ptr<Communicator> HostDevice::connect(const World& world) { return connect_over_mpi(world); }

void HostDevice::upload(std::span<const std::byte> from, std::byte* to) {
  HostStream::of(compute_stream()).enqueue([bytes = std::vector(from.begin(), from.end()), to] {
    std::ranges::copy(bytes, to);
  });
}

void HostDevice::download(const std::byte* from, std::span<std::byte> to) {
  HostStream::of(compute_stream()).enqueue([=] { std::copy_n(from, to.size(), to.data()); });
  compute_stream().synchronize();
}

void HostDevice::download_aside(const std::byte* from, std::span<std::byte> to) const {
  if (kind_ != DeviceKind::meta) std::copy_n(from, to.size(), to.data());
}

std::unique_ptr<AddressRange> reserve_host_memory() { return std::make_unique<HostMemory>(); }
std::unique_ptr<AddressRange> reserve_meta_memory() { return std::make_unique<MetaMemory>(); }

}  // namespace shale
