#pragma once

#include <shale/runtime/integers.h>

namespace shale {

// What gradients are multiplied by so that fp16 does not lose the small ones: as much as does not overflow.
struct LossScale {
  static constexpr int64_t steps_to_raise = 500;
  static constexpr float highest = 1 << 24;

  float value = 1 << 16;
  int64_t good_steps = 0;

  // After an overflow. False when the scale is already so low that it cannot be to blame.
  bool lower() {
    good_steps = 0;
    if (value <= 1) return false;
    value /= 2;
    return true;
  }

  void count_good_step() {
    if (++good_steps % steps_to_raise == 0 && value < highest) value *= 2;
  }
};

}  // namespace shale
