#pragma once

#include <cstddef>
#include <map>
#include <memory>

#include <shale/runtime/integers.h>

namespace shale {

class Allocator {
 public:
  // What cuBLASLt assumes of a pointer unless told otherwise.
  static constexpr int64_t alignment = 256;

  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator() = default;

  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void free(std::byte* block, int64_t bytes) noexcept = 0;
  // The most memory that it has ever held, gaps between blocks included.
  virtual int64_t peak_bytes() const = 0;
};

// Addresses that have no memory behind them until they are committed.
class AddressRange {
 public:
  AddressRange() = default;
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  virtual ~AddressRange() = default;

  virtual std::byte* base() const = 0;
  // Makes the first `bytes` usable. False when the device has no more memory.
  virtual bool commit(int64_t bytes) = 0;
};

// Best fit within one address range that only grows. Where a block goes depends on nothing but the order of calls, so
// a step that repeats stops asking the system for memory, and the meta device finds the same peak as a real one.
class Arena final : public Allocator {
 public:
  explicit Arena(std::unique_ptr<AddressRange> range) : range_(std::move(range)) {}

  std::byte* allocate(int64_t bytes) override;
  void free(std::byte* block, int64_t bytes) noexcept override;
  int64_t peak_bytes() const override { return peak_; }

 private:
  std::unique_ptr<AddressRange> range_;
  // Offset and size of each free block below `top_`. No two touch, and none touches the top.
  std::map<int64_t, int64_t> gaps_;
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

}  // namespace shale
