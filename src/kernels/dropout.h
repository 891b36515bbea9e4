#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

// An element's fate depends only on the key, its row's place and its column, so backward and any other layout find
// the same.
struct Drops {
  // For each row. Without them, a row's place is its number.
  const int32_t* places = nullptr;
  uint64_t key = 0;
  // The chance to be dropped, in units of 2^-32.
  uint32_t threshold = 0;
  // Multiplies what is kept.
  float factor = 1;

  SHALE_KERNEL uint32_t seed_of(int64_t row, uint64_t variant = 0) const {
    return threshold > 0 ? static_cast<uint32_t>(random_bits(key + variant, places ? places[row] : row)) : 0;
  }

  template <class Lanes>
  SHALE_KERNEL Lanes operator()(Lanes values, uint32_t seed, int64_t first_column) const {
    values = values * factor;
    if (threshold == 0) return values;
    return values.changed([&](auto value, auto lane) {
      auto noise = ((static_cast<uint32_t>(first_column) + lane) * 0x9e3779b1U) ^ seed;
      noise = (noise ^ (noise >> 16U)) * 0x85ebca6bU;
      noise = (noise ^ (noise >> 13U)) * 0xc2b2ae35U;
      return noise < threshold ? 0.0F : value;
    });
  }
};

struct Dropout {
  static constexpr auto name = "dropout";
  In in;
  // Optional.
  In addend;
  Out out;
  int64_t width;
  Drops drops;
  // Of these columns, among the whole layer's.
  int64_t first_column;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const uint32_t seed = drops.seed_of(row);
    team.each(width, [&](auto at) {
      const auto values = drops(at.load(in[row]), seed, first_column + at.first);
      at.store(out[row], addend ? values + at.load(addend[row]) : values);
    });
  }
};

}  // namespace shale::kernels
