#pragma once

#include <shale/optim/update_rule.h>

namespace shale {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
};

// PyTorch's.
UpdateRule adamw(AdamWOptions options = {});

}  // namespace shale
