#pragma once

#include <optional>
#include <span>

#include <shale/nn/rms_norm.h>

namespace shale {

// The rotary position embedding of one batch, shared by all layers.
class Rotary {
 public:
  // Each sequence counts its positions from 0, or from its entry in `starts`. `scale` multiplies the cosines and sines.
  Rotary(Device& device, std::span<const int32_t> offsets, std::span<const float> frequencies, float scale,
         std::span<const int32_t> starts = {});

  // Rotates every head of `x`, after `norm` of each head if there is one. These two record nothing on a tape.
  Tensor apply(const Tensor& x, const std::optional<RmsNorm>& norm) const;
  // Writes `dx`, and adds to the norm's gradient. Only the norm needs `x`.
  void backward(const Tensor& x, const std::optional<RmsNorm>& norm, const Tensor& dy, const Tensor& dx) const;

 private:
  Tensor cos_;
  Tensor sin_;
};

}  // namespace shale
