#pragma once

#include <cstddef>

#include <shale/runtime/dtype.h>

namespace shale {

// A row-major matrix in a device's memory that someone else owns. This is what kernels are given.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  // Elements from the start of one row to the start of the next.
  int64_t stride = 0;

  static View dense(std::byte* data, DType dtype, int64_t rows, int64_t columns) {
    return {data, dtype, rows, columns, columns};
  }

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * columns; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool contiguous() const { return rows <= 1 || stride == columns; }

  View slice_rows(int64_t first, int64_t count) const {
    return {data + first * stride * size_of(dtype), dtype, count, columns, stride};
  }
  View slice_columns(int64_t first, int64_t count) const {
    return {data + first * size_of(dtype), dtype, rows, count, stride};
  }
};

}  // namespace shale
