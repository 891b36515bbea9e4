#pragma once

#include <shale/kernels/stochastic.h>

namespace shale::kernels {

// Unscaling, clipping and the update in one pass.
struct AdamW {
  static constexpr auto name = "adamw";

  struct Coefficients {
    float gradient_factor;
    float beta1;
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float eps;
    // 1 - rate * weight decay
    float kept;
    // rate / (1 - beta1^step)
    float step_size;
    // 1 / sqrt(1 - beta2^step)
    float rms_correction;
  };

  Out weight;
  Out mean;
  Out mean_square;
  In gradient;
  Chunks chunks;
  Coefficients by;
  uint64_t key;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t chunk) const {
    const int64_t first = chunks.first(chunk);
    team.each(chunks.count(chunk), [&](auto at) {
      const auto g = at.load(gradient[0] + first) * by.gradient_factor;
      const auto m = at.load(mean[0] + first) * by.beta1 + g * by.one_minus_beta1;
      const auto v = at.load(mean_square[0] + first) * by.beta2 + g * g * by.one_minus_beta2;
      const auto w = at.load(weight[0] + first) * by.kept - m * by.step_size / (sqrt(v) * by.rms_correction + by.eps);
      store_unbiased<Team>(at, mean, first, m, key);
      store_unbiased<Team>(at, mean_square, first, v, key * 3);
      store_unbiased<Team>(at, weight, first, w, key * 5);
    });
  }
};

}  // namespace shale::kernels
