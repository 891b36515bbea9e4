#include <algorithm>
#include <cmath>
#include <numeric>

#include <shale/engine/learner.h>
#include <shale/kernels/arithmetic.h>

namespace shale {
namespace {

AdamWOptions placed_like(const ShardOptions& shards, AdamWOptions options) {
  options.seed = shards.seed;
  options.place = shards.gradients;
  return options;
}

}  // namespace

std::vector<StateShard> weight_state(const ShardedModel& weights) {
  std::vector<StateShard> state;
  for (const ParameterShard& shard : weights.shards()) {
    state.push_back({weight_state_name(shard.name), shard.shape, shard.part, shard.weight, shard.owned});
  }
  return state;
}

Learner::Learner(const Decoder& model, ShardedModel& weights, AdamWOptions optimizer, Recompute recompute)
    : model_(model),
      weights_(weights),
      optimizer_(weights.store(), weights.mesh().all(), weights.shards(), placed_like(weights.options(), optimizer)),
      recompute_(recompute) {}

StepResult Learner::step(const StepBatches& batches, double rate, const std::function<void()>& before_update) {
  const bool scaled = weights_.options().compute == DType::f16;
  for (;;) {
    const float scale = scaled ? progress_.loss_scale.value : 1;
    std::vector<float> expert_load;
    const Tensor loss = find_gradients(batches, scale, expert_load);
    before_update();
    const double norm = optimizer_.update(progress_.updates + 1, rate, scale);
    weights_.mark_changed();
    const StepResult result{loss.download().front(), norm, extremes_of(expert_load)};
    if (std::isfinite(norm)) {
      ++progress_.updates;
      if (scaled) progress_.loss_scale.count_good_step();
      return result;
    }
    // The scale has no part in forward, so it cannot mend a loss that is not finite.
    if (!scaled || !std::isfinite(result.loss) || !progress_.loss_scale.lower()) return result;
  }
}

std::vector<StateShard> Learner::state() const {
  std::vector<StateShard> state = weight_state(weights_);
  for (const auto& [shard, mean, mean_square] : optimizer_.slots()) {
    state.push_back({"mean/" + shard.name, shard.shape, shard.part, mean, shard.owned});
    state.push_back({"mean_square/" + shard.name, shard.shape, shard.part, mean_square, shard.owned});
  }
  return state;
}

std::optional<std::pair<double, double>> Learner::extremes_of(const std::vector<float>& expert_load) const {
  if (expert_load.empty()) return std::nullopt;
  const Tensor sums = Tensor::upload(weights_.device(), expert_load);
  weights_.mesh().all().all_reduce(sums, weights_.device().compute_stream());
  const std::vector<float> load = sums.download();
  const double even = std::reduce(load.begin(), load.end(), 0.0) / static_cast<double>(load.size());
  return std::pair(std::ranges::min(load) / even, std::ranges::max(load) / even);
}

// Returns the loss.
Tensor Learner::find_gradients(const StepBatches& batches, float gradient_scale, std::vector<float>& expert_load) {
  Device& device = weights_.device();
  // Every pass on every rank divides by the targets of the whole step, so that plain sums give the mean.
  const Objective objective{Tensor(device, DType::f32, {1}), 1.0F / static_cast<float>(larger(batches.targets, 1)),
                            gradient_scale, &expert_load};
  kernels::clear(device, objective.total);
  weights_.begin_accumulation(progress_.updates);
  const uint64_t noise_key = random_bits(key_for(weights_.options().seed, "noise"), progress_.updates);
  for (const Batch& batch : batches.passes) {
    if (&batch == &batches.passes.back()) weights_.begin_last_pass();
    Tape tape(recompute_, {noise_key, model_.drops_out() ? Tensor::upload(device, batch.places) : Tensor()});
    {
      const auto phase = device.annotate("forward");
      model_.add_loss(batch, objective, &tape);
    }
    const auto phase = device.annotate("backward");
    tape.backward();
    weights_.end_pass();
  }
  weights_.end_accumulation();
  weights_.mesh().all().all_reduce(objective.total, device.compute_stream());
  return objective.total;
}

}  // namespace shale
