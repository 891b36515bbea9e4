#pragma once

#include <shale/kernels/kernel.h>
#include <shale/runtime/window.h>

namespace shale::kernels {

// Normal values for a flat array that is a window of a tensor. Each depends only on the key and on its
// index in the tensor, so any division of the tensor gives the same.
struct FillNormal {
  static constexpr auto name = "fill normal";
  Out out;
  Chunks chunks;
  uint64_t key;
  Window window;
  float mean;
  float std;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t chunk) const {
    team.each(chunks.count(chunk), [&](auto at) {
      typename Team::Lanes values;
      for (int lane = 0; lane < values.size; ++lane) {
        // Box and Muller's method, on two 24-bit fractions.
        const uint64_t bits = random_bits(key, window.index(chunks.first(chunk) + at.first + lane));
        const float radius = sqrtf(-2 * logf(static_cast<float>((bits >> 40U) + 1) * 0x1p-24F));
        const float angle = static_cast<float>(bits & 0xffffffU) * (6.2831853F * 0x1p-24F);
        values[lane] = fmaf(radius * cosf(angle), std, mean);
      }
      at.store(out[0] + chunks.first(chunk), values);
    });
  }
};

}  // namespace shale::kernels
