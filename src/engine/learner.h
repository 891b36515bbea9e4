#pragma once

#include <shale/data/batches.h>
#include <shale/models/decoder.h>
#include <shale/optim/loss_scale.h>
#include <shale/parallel/sharded_model.h>

namespace shale {

struct StepResult {
  double loss;
  // Before clipping. If it is not finite, the step changed nothing.
  double grad_norm;
};

// A sharded model with its optimizer: all that a training step needs, on any device.
class Learner {
 public:
  Learner(Decoder& model, Device& device, Communicator& ranks, ShardOptions sharding, AdamWOptions optimizer);

  const ShardedModel& weights() const { return sharded_; }

  // Collective. The host waits for the device once, at the end. In fp16, a step that overflows is done again with a
  // lower loss scale, so that no rows are lost.
  StepResult step(const StepBatches& batches, double rate);

 private:
  StepResult attempt(const StepBatches& batches, double rate, float gradient_scale);

  const Decoder& model_;
  Device& device_;
  Communicator& ranks_;
  ShardedModel sharded_;
  AdamW optimizer_;
  std::optional<LossScale> loss_scale_;
};

}  // namespace shale
