#pragma once

#include <shale/kernels/rms_norm.h>
#include <shale/kernels/softmax.h>

namespace shale::kernels {

// A layer norm is an RMS norm of this, plus a bias.
template <class Row>
struct Centred {
  Row row;
  int64_t width;
  float mean;

  template <class At>
  SHALE_KERNEL auto operator()(const At& at) const {
    return only_columns(at, 0, width, at.load(row) - mean, 0.0F);
  }
};

template <class Team, class Row>
SHALE_KERNEL Centred<Row> centre(const Team& team, Row row, int64_t width) {
  return {row, width, row_sum(team, row, width) / static_cast<float>(width)};
}

struct LayerNorm {
  static constexpr auto name = "layer norm";
  In x;
  In weight;
  In bias;
  Out y;
  int64_t width;
  float eps;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const auto centred = centre(team, x[row], width);
    typename Team::Lanes squares = 0.0F;
    team.each(width, [&](auto at) { squares = squares + centred(at) * centred(at); });
    const float inverse = inverse_rms(team, squares, width, eps);
    team.each(width, [&](auto at) { at.store(y[row], centred(at) * inverse * at.load(weight[0]) + at.load(bias[0])); });
  }
};

// As RmsNormBackward.
struct LayerNormBackward {
  static constexpr auto name = "layer norm backward";
  In x;
  In weight;
  In bias;
  In dy;
  In dx_so_far;
  Out dx;
  Out y;
  Floats dweight_partials;
  Chunks groups;
  int64_t width;
  float eps;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t group) const {
    const int64_t first = groups.first(group);
    for (int64_t row = first; row < first + groups.count(group); ++row) {
      const auto centred = centre(team, x[row], width);
      typename Team::Lanes squares = 0.0F;
      typename Team::Lanes g_sums = 0.0F;
      typename Team::Lanes g_times_x = 0.0F;
      team.each(width, [&](auto at) {
        const auto value = centred(at);
        const auto g = at.load(dy[row]) * at.load(weight[0]);
        squares = squares + value * value;
        g_sums = g_sums + g;
        g_times_x = g_times_x + g * value;
      });
      const float inverse = inverse_rms(team, squares, width, eps);
      const float pull = rms_pull(team, g_times_x, width, inverse);
      const float shift = team.sum(g_sums) / static_cast<float>(width) * inverse;
      team.each(width, [&](auto at) {
        const auto value = centred(at);
        const auto upstream = at.load(dy[row]) * inverse;
        const auto scale = at.load(weight[0]);
        auto gradient = upstream * scale - value * pull - shift;
        if (dx_so_far) gradient = gradient + at.load(dx_so_far[row]);
        add_to_partial(at, dweight_partials[group], upstream * value, row == first);
        at.store(dx[row], gradient);
        at.store(y[row], value * inverse * scale + at.load(bias[0]));
      });
    }
  }
};

}  // namespace shale::kernels
