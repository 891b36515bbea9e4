#include <cmath>

#include <shale/engine/learner.h>
#include <shale/kernels/arithmetic.h>

namespace shale {

Learner::Learner(Decoder& model, Device& device, Communicator& ranks, ShardOptions sharding, AdamWOptions optimizer)
    : model_(model),
      device_(device),
      ranks_(ranks),
      sharded_(model, device, ranks, sharding),
      optimizer_(device, ranks, sharded_.shards(), optimizer) {
  if (sharding.compute == DType::f16) loss_scale_.emplace();
}

StepResult Learner::step(const StepBatches& batches, double rate) {
  if (!loss_scale_) return attempt(batches, rate, 1);
  for (;;) {
    const StepResult result = attempt(batches, rate, loss_scale_->value());
    if (std::isfinite(result.grad_norm)) {
      loss_scale_->count_good_step();
      return result;
    }
    // The scale has no part in forward, so it cannot mend a loss that is not finite.
    if (!std::isfinite(result.loss) || !loss_scale_->lower()) return result;
  }
}

StepResult Learner::attempt(const StepBatches& batches, double rate, float gradient_scale) {
  // Every pass on every rank divides by the targets of the whole step, so that plain sums give the mean.
  const Objective objective{Tensor(device_, DType::f32, {1}), 1.0F / static_cast<float>(larger(batches.targets, 1)),
                            gradient_scale};
  kernels::clear(device_, objective.total);
  for (const Batch& batch : batches.passes) {
    Tape tape;
    {
      const auto phase = device_.annotate("forward");
      model_.add_loss(batch, objective, &tape);
    }
    const auto phase = device_.annotate("backward");
    tape.backward();
    sharded_.end_pass();
  }
  sharded_.end_accumulation();
  ranks_.all_reduce(objective.total, device_.compute_stream());
  const double norm = optimizer_.step(rate, gradient_scale);
  return {objective.total.download().front(), norm};
}

}  // namespace shale
