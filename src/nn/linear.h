#pragma once

#include <shale/nn/module.h>

namespace shale {

struct LinearOptions {
  bool bias = false;
  float init_std = 0.02F;
  // Multiplies in fp8, with a scale for each tensor, if the sizes allow it.
  bool fp8 = false;
};

// y = x * weight^T + bias. Several projections of one input are stacked into one weight, and so into one GEMM.
class Linear {
 public:
  struct Output {
    std::string name;
    int64_t outputs;
  };

  // The result has the columns of each in turn.
  Linear(const Scope& scope, int64_t inputs, const std::vector<Output>& outputs, LinearOptions options = {});

  // The GEMM adds `residual`, if there is one, which saves a pass over memory.
  Variable operator()(const Variable& x, const Variable& residual = {}) const;

 private:
  // These write the result into `y`, and return its backward.
  std::function<void(const Tensor&)> multiply(const Variable& x, View addend, const Tensor& y) const;
  std::function<void(const Tensor&)> multiply_in_fp8(const Variable& x, View addend, const Tensor& y) const;

  // Adds the adapters' products to `y`, and returns their backward.
  std::function<void(const Tensor&)> adapt(const Variable& x, const Tensor& y) const;
  // A frozen weight has no use for its input in backward.
  Variable::Recall recall_for_weight(const Variable& x) const;

  View bias() const { return bias_ != nullptr ? View(bias_->value()) : View{}; }

  Parameter* weight_;
  Parameter* bias_ = nullptr;
  std::vector<const Projection*> projections_;
  bool fp8_;
};

}  // namespace shale
