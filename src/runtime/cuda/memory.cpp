#include <cstdlib>

#include <cuda.h>

#include <shale/runtime/cuda/device.h>
#include <shale/runtime/cuda/memory.h>
#include <shale/runtime/error.h>

namespace shale::cuda {
namespace {

// The driver's functions are looked up, so that the build needs no driver to link with.
template <class Function>
class DriverCall {
 public:
  explicit DriverCall(const char* name) : name_(name) {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault), name);
    if (address == nullptr) throw Error("the NVIDIA driver lacks {}", name);
    unchecked = reinterpret_cast<Function*>(address);
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    if (const CUresult status = unchecked(arguments...); status != CUDA_SUCCESS) {
      throw Error("{} failed with the driver's error {}", name_, static_cast<int>(status));
    }
  }

  Function* unchecked;

 private:
  const char* name_;
};

class GpuMemory final : public AddressRange {
 public:
  GpuMemory() {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    size_ = round_up(static_cast<int64_t>(total), step);
    reserve_(&base_, size_, step, 0, 0);
  }

  ~GpuMemory() override {
    for (int64_t offset = 0; offset < committed_; offset += step) unmap_.unchecked(base_ + offset, step);
    unreserve_.unchecked(base_, size_);
  }

  std::byte* base() const override { return reinterpret_cast<std::byte*>(base_); }

  bool commit(int64_t bytes) override {
    if (bytes > size_) return false;
    for (; committed_ < bytes; committed_ += step) {
      CUmemGenericAllocationHandle memory = 0;
      const CUresult status = create_.unchecked(&memory, step, &properties_, 0);
      if (status == CUDA_ERROR_OUT_OF_MEMORY) return false;
      if (status != CUDA_SUCCESS)
        throw Error("cuMemCreate failed with the driver's error {}", static_cast<int>(status));
      map_(base_ + committed_, step, 0, memory, 0);
      // The mapping keeps the memory alive.
      release_(memory);
      const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      allow_(base_ + committed_, step, &access, 1);
    }
    return true;
  }

 private:
  // A multiple of every GPU's granularity, which is 2 MiB.
  static constexpr int64_t step = 64 * mib;

  DriverCall<decltype(cuMemAddressReserve)> reserve_{"cuMemAddressReserve"};
  DriverCall<decltype(cuMemAddressFree)> unreserve_{"cuMemAddressFree"};
  DriverCall<decltype(cuMemCreate)> create_{"cuMemCreate"};
  DriverCall<decltype(cuMemRelease)> release_{"cuMemRelease"};
  DriverCall<decltype(cuMemMap)> map_{"cuMemMap"};
  DriverCall<decltype(cuMemUnmap)> unmap_{"cuMemUnmap"};
  DriverCall<decltype(cuMemSetAccess)> allow_{"cuMemSetAccess"};

  CUmemAllocationProp properties_{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location{CU_MEM_LOCATION_TYPE_DEVICE, current_gpu()}};
  CUdeviceptr base_ = 0;
  int64_t size_ = 0;
  int64_t committed_ = 0;
};

class SeparateAllocations final : public Allocator {
 public:
  std::byte* allocate(int64_t bytes) override {
    void* block = nullptr;
    check(cudaMalloc(&block, larger(bytes, 1)), "cudaMalloc");
    held_ += bytes;
    peak_ = larger(peak_, held_);
    return static_cast<std::byte*>(block);
  }
  void free(std::byte* block, int64_t bytes) noexcept override {
    cudaDeviceSynchronize();
    cudaFree(block);
    held_ -= bytes;
  }
  int64_t peak_bytes() const override { return peak_; }

 private:
  int64_t held_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

std::unique_ptr<Allocator> make_gpu_allocator() {
  if (std::getenv("SHALE_SEPARATE_ALLOCATIONS") != nullptr) return std::make_unique<SeparateAllocations>();
  return std::make_unique<Arena>(std::make_unique<GpuMemory>());
}

}  // namespace shale::cuda
