#pragma once

#include <shale/kernels/activation.h>

namespace shale::kernels {

// y = silu(gate) * up
struct SwiGlu {
  static constexpr auto name = "swiglu";
  In gate;
  In up;
  Out y;
  int64_t width;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    team.each(width, [&](auto at) {
      at.prefetch(gate[row + 1]);
      at.prefetch(up[row + 1]);
      const auto g = at.load(gate[row]);
      at.store(y[row], g * sigmoid(g) * at.load(up[row]));
    });
  }
};

struct SwiGluBackward {
  static constexpr auto name = "swiglu backward";
  In gate;
  In up;
  In dy;
  Out dgate;
  Out dup;
  // The output again, since it is at hand.
  Out y;
  int64_t width;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    team.each(width, [&](auto at) {
      at.prefetch(gate[row + 1]);
      at.prefetch(up[row + 1]);
      const auto g = at.load(gate[row]);
      const auto u = at.load(up[row]);
      const auto upstream = at.load(dy[row]);
      const auto opening = sigmoid(g);
      const auto silu = g * opening;
      at.store(dgate[row], upstream * u * (opening + silu * (1.0F - opening)));
      at.store(dup[row], upstream * silu);
      at.store(y[row], silu * u);
    });
  }
};

}  // namespace shale::kernels
