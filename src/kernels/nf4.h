#pragma once

#include <array>

#include <shale/kernels/kernel.h>

// NormalFloat4 (Dettmers et al., "QLoRA", 2023). A block of values is stored as its largest magnitude, in fp32, and
// then for each value the nearest of 16 levels, in half a byte. `values` has a row for each block, and `blocks` is
// flat.
namespace shale::kernels {

constexpr int64_t nf4_block = 64;
constexpr int64_t nf4_block_bytes = 4 + nf4_block / 2;

// Quantiles of a normal distribution, scaled to end at 1, as bitsandbytes has them.
constexpr std::array<float, 16> nf4_levels{
    -1.0F,       -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
    0.07958030F, 0.16093020F,  0.24611230F,  0.33791524F,  0.44070983F,  0.56261700F,  0.72295684F,  1.0F};

struct QuantizeNf4 {
  static constexpr auto name = "quantize nf4";
  In values;
  FloatsIn levels;
  Matrix<uint8_t> blocks;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t block) const {
    uint8_t* const stored = blocks[0] + block * nf4_block_bytes;
    typename Team::Lanes magnitudes = 0.0F;
    team.each(nf4_block, [&](auto at) {
      const auto some = at.load(values[block]);
      magnitudes = max(magnitudes, max(some, 0.0F - some));
    });
    const float scale = team.max(magnitudes);
    if (team.leads()) *reinterpret_cast<float*>(stored) = scale;

    team.each(nf4_block, [&](auto at) {
      const auto some = at.load(values[block]) * (scale > 0 ? 1 / scale : 0);
      typename Team::Lanes codes = 0.0F;
      for (int level = 1; level < 16; ++level) {
        const float midpoint = (levels[0][level - 1] + levels[0][level]) / 2;
        for (int lane = 0; lane < some.size; ++lane) codes[lane] += some[lane] > midpoint ? 1.0F : 0.0F;
      }
      for (int lane = 0; lane < some.size; lane += 2) {
        stored[4 + (at.first + lane) / 2] = static_cast<uint8_t>(16 * codes[lane] + codes[lane + 1]);
      }
    });
  }
};

struct DequantizeNf4 {
  static constexpr auto name = "dequantize nf4";
  Matrix<const uint8_t> blocks;
  FloatsIn levels;
  Out values;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t block) const {
    const uint8_t* const stored = blocks[0] + block * nf4_block_bytes;
    const float scale = *reinterpret_cast<const float*>(stored);
    team.each(nf4_block, [&](auto at) {
      typename Team::Lanes some;
      for (int lane = 0; lane < some.size; lane += 2) {
        const uint8_t codes = stored[4 + (at.first + lane) / 2];
        some[lane] = levels[0][codes >> 4U];
        some[lane + 1] = levels[0][codes & 15U];
      }
      at.store(values[block], some * scale);
    });
  }
};

}  // namespace shale::kernels
