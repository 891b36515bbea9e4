#pragma once

#include <bit>

#include <shale/kernels/columns.h>
#include <shale/kernels/cuda/lanes.h>

// All that a GPU thread does around a kernel. `Thread` supplies its position and its means of talking to others, so
// that tests can run this same code on the host.
namespace shale::kernels::cuda {

constexpr int warp_size = 32;
constexpr int most_block_threads = 512;

// How a grid's items are spread over threads. A team is a power of two within a warp, or else a whole block.
struct Geometry {
  int team_threads;
  int block_threads;
  int64_t blocks;

  static Geometry of(Grid grid) {
    const int64_t accesses = ceil_div(larger(grid.width, 1), Lanes::size);
    if (accesses <= warp_size) {
      constexpr int block = 256;
      const auto team = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(accesses)));
      return {team, block, ceil_div(grid.items, block / team)};
    }
    // Every round of accesses should keep nearly all threads busy.
    const int64_t rounds = ceil_div(accesses, accesses > 4096 ? most_block_threads : 256);
    const auto team = static_cast<int>(round_up(ceil_div(accesses, rounds), warp_size));
    return {team, team, grid.items};
  }
};

// With `aligned` false, every access is of single elements.
template <class T, class Thread, bool aligned>
struct Team {
  using Element = T;
  using Lanes = cuda::Lanes;

  Thread thread;
  int size;
  int member;

  template <class Visit>
  SHALE_KERNEL void each(int64_t count, Visit visit) const {
    // An item is a row or a chunk, so unlike a tensor it is far shorter than 2^31.
    const auto end = static_cast<int>(count);
    int first = member * Lanes::size;
    if constexpr (aligned) {
      for (; first + Lanes::size <= end; first += size * Lanes::size)
        visit(Columns<Memory, T, true>{first, Lanes::size});
    }
    SHALE_ROLLED
    for (; first < end; first += size * Lanes::size) visit(Columns<Memory, T, false>{first, end - first});
  }

  SHALE_KERNEL float sum(const Lanes& lanes) const {
    return reduce(lanes, [](float a, float b) { return a + b; });
  }
  SHALE_KERNEL float max(const Lanes& lanes) const {
    return reduce(lanes, [](float a, float b) { return fmaxf(a, b); });
  }
  SHALE_KERNEL bool leads() const { return member == 0; }

 private:
  template <class Join>
  SHALE_KERNEL float reduce(const Lanes& lanes, Join join) const {
    float value = lanes[0];
    SHALE_UNROLL
    for (int lane = 1; lane < Lanes::size; ++lane) value = join(value, lanes[lane]);

    // Other teams of the warp may have left, or be elsewhere in the kernel.
    const int in_warp = size < warp_size ? size : warp_size;
    const unsigned members = ~0U >> (warp_size - in_warp) << (thread.index() % warp_size & -in_warp);
    for (int distance = in_warp / 2; distance > 0; distance /= 2) {
      value = join(value, thread.exchange(members, value, distance));
    }
    if (size <= warp_size) return value;

    float* of_warps = thread.shared();
    if (member % warp_size == 0) of_warps[member / warp_size] = value;
    thread.synchronize_block();
    value = of_warps[0];
    for (int warp = 1; warp < size / warp_size; ++warp) value = join(value, of_warps[warp]);
    // The next reduction writes to the same place.
    thread.synchronize_block();
    return value;
  }
};

template <class T, bool aligned, class Kernel, class Thread>
SHALE_KERNEL void run_thread(const Kernel& kernel, int64_t items, Geometry geometry, Thread thread) {
  const int size = geometry.team_threads;
  const int64_t item = thread.block() * (geometry.block_threads / size) + thread.index() / size;
  if (item < items) kernel(Team<T, Thread, aligned>{thread, size, thread.index() % size}, item);
}

}  // namespace shale::kernels::cuda
