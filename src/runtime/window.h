#pragma once

#include <shale/runtime/integers.h>

namespace shale {

// `count` elements of a row-major tensor, from element `first`. With a `width` they are some of a matrix's columns:
// runs of that many elements that start `stride` apart, of which the first lacks its first `skipped`.
struct Window {
  int64_t first = 0;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;
  int64_t skipped = 0;

  // Where the window's element `at` lies in the tensor.
  SHALE_SHARED int64_t index(int64_t at) const {
    return width == 0 ? first + at : first - skipped + (skipped + at) / width * stride + (skipped + at) % width;
  }
  int64_t end() const { return count == 0 ? first : index(count - 1) + 1; }
  // Too short to be worth a call to the system each. It is the same for all windows of columns of one matrix.
  bool has_narrow_runs() const { return width > 0 && stride < 8192; }
  // How many of the window's elements lie before the tensor's element `index`.
  int64_t count_before(int64_t index) const {
    const int64_t offset = larger(index - first, 0) + skipped;
    return smaller(count, width == 0 ? offset : offset / stride * width + smaller(offset % stride, width) - skipped);
  }
  Window slice(int64_t at, int64_t size) const {
    return {index(at), size, width, stride, width == 0 ? 0 : (skipped + at) % width};
  }
  // Calls `visit` with each run's place in the window, its place in the tensor, and its length.
  template <class Visit>
  void each_run(Visit visit) const {
    for (int64_t at = 0, length = 0; at < count; at += length) {
      length = width == 0 ? count : smaller(count - at, width - (skipped + at) % width);
      visit(at, index(at), length);
    }
  }
};

}  // namespace shale
