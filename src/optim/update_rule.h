#pragma once

#include <functional>
#include <string>
#include <vector>

#include <shale/runtime/tensor.h>

namespace shale {

// A flat stretch of one parameter, to be updated in place. Where it starts and ends depends on the layout.
struct Update {
  Tensor weight;
  // Still to be multiplied by `gradient_factor`, which clips it and undoes any loss scale.
  Tensor gradient;
  // They start as zeros, and are part of checkpoints.
  std::vector<Tensor> state;
  float gradient_factor;
  // Counted from 1.
  int64_t number;
  double rate;
  // Whether weight decay applies: it does not to parameters of one dimension.
  bool decays;
  // For random draws. It is the same on all ranks that hold this stretch.
  uint64_t key;
};

// An optimizer that treats each element by itself.
struct UpdateRule {
  // A name for each array that it keeps beside a weight.
  std::vector<std::string> state;
  std::function<void(const Update&)> apply;
};

}  // namespace shale
