#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

// The `at` of a kernel: `count` columns from `first`, of any row. `Memory` moves the lanes of its device.
template <class Memory, class T, bool whole>
struct Columns {
  using Lanes = typename Memory::Lanes;

  int64_t first;
  int count;

  template <class Value>
  SHALE_KERNEL Lanes load(const Value* row) const {
    if constexpr (whole) return Memory::load(row + first);
    return Memory::load_some(row + first, count);
  }
  template <class Void>
  SHALE_KERNEL Lanes load(ElementPointer<Void> row) const {
    return load(static_cast<const T*>(row.base) + row.offset);
  }

  template <class Value>
  SHALE_KERNEL void prefetch(const Value* row) const {
    Memory::prefetch(row + first);
  }
  template <class Void>
  SHALE_KERNEL void prefetch(ElementPointer<Void> row) const {
    prefetch(static_cast<const T*>(row.base) + row.offset);
  }

  template <class Value>
  SHALE_KERNEL void store(Value* row, const Lanes& lanes) const {
    if constexpr (whole) return Memory::store(row + first, lanes);
    Memory::store_some(row + first, lanes, count);
  }
  SHALE_KERNEL void store(ElementPointer<void> row, const Lanes& lanes) const {
    store(static_cast<T*>(row.base) + row.offset, lanes);
  }
};

}  // namespace shale::kernels
