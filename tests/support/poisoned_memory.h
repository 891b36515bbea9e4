#pragma once

#include <cstdlib>
#include <cstring>

#include <shale/runtime/allocator.h>
#include <shale/runtime/cpu/host_stream.h>

namespace shale::testing {

// NaN in every floating-point format.
constexpr int poison = 0xff;

// Every block is full of NaN, and is a heap block of exactly its size so that AddressSanitizer guards its ends.
class GuardedAllocator final : public Allocator {
 public:
  std::byte* allocate(int64_t bytes) override {
    void* block = nullptr;
    if (posix_memalign(&block, alignment, larger(bytes, 1)) != 0) throw std::bad_alloc();
    // A test of huge indices touches only a few pages.
    if (bytes < gib) std::memset(block, poison, bytes);
    return static_cast<std::byte*>(block);
  }
  void free(std::byte* block, int64_t /*bytes*/) noexcept override { std::free(block); }
  int64_t peak_bytes() const override { return 0; }
};

// The real allocator, with blocks filled with NaN when the compute stream reaches their allocation and their release.
class PoisoningAllocator final : public Allocator {
 public:
  PoisoningAllocator(std::unique_ptr<Allocator> real, HostStream& compute)
      : real_(std::move(real)), compute_(compute) {}

  std::byte* allocate(int64_t bytes) override { return poisoned(real_->allocate(bytes), bytes); }
  void free(std::byte* block, int64_t bytes) noexcept override { real_->free(poisoned(block, bytes), bytes); }
  int64_t peak_bytes() const override { return real_->peak_bytes(); }

 private:
  std::byte* poisoned(std::byte* block, int64_t bytes) {
    compute_.enqueue([=] { std::memset(block, poison, bytes); });
    return block;
  }

  std::unique_ptr<Allocator> real_;
  HostStream& compute_;
};

}  // namespace shale::testing
