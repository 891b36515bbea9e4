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
      using Lanes = typename Team::Lanes;
      uint64_t bits[Lanes::size];
      for (int lane = 0; lane < Lanes::size; ++lane)
        bits[lane] = random_bits(key, window.index(chunks.first(chunk) + at.first + lane));
      // Box and Muller's method, on two 24-bit fractions.
      const Lanes far =
          Lanes::from([&](int lane) { return static_cast<float>(static_cast<int32_t>(bits[lane] >> 40U) + 1); });
      const Lanes turn =
          Lanes::from([&](int lane) { return static_cast<float>(static_cast<int32_t>(bits[lane] & 0xffffffU)); });
      const Lanes normal = sqrt(log(far * 0x1p-24F) * -2.0F) * cosine(turn * (6.2831853F * 0x1p-24F));
      at.store(out[0] + chunks.first(chunk), normal * std + mean);
    });
  }
};

}  // namespace shale::kernels
