#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

// out = in * factor where an element is kept, and 0 elsewhere; plus the addend, if there is one. An element's fate
// depends only on the key, its row's token and its column, so backward and any other layout find the same.
struct Dropout {
  static constexpr auto name = "dropout";
  In in;
  In addend;
  Out out;
  // Not needed when nothing is dropped.
  Indices tokens;
  int64_t width;
  float factor;
  // The chance to be dropped, in units of 2^-32.
  uint32_t threshold;
  uint64_t key;
  // Of these columns, among the whole layer's.
  int64_t first_column;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const auto seed = static_cast<uint32_t>(threshold > 0 ? random_bits(key, tokens[0][row]) : 0);
    team.each(width, [&](auto at) {
      auto values = at.load(in[row]) * factor;
      for (int lane = 0; lane < values.size; ++lane) {
        uint32_t noise = (static_cast<uint32_t>(first_column + at.first + lane) * 0x9e3779b1U) ^ seed;
        noise = (noise ^ (noise >> 16U)) * 0x85ebca6bU;
        noise = (noise ^ (noise >> 13U)) * 0xc2b2ae35U;
        values[lane] = noise < threshold ? 0 : values[lane];
      }
      at.store(out[row], addend ? values + at.load(addend[row]) : values);
    });
  }
};

}  // namespace shale::kernels
