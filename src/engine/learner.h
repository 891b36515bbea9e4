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
  // Of the least and the most chosen expert of any layer, as multiples of an even share. None in a dense model.
  std::optional<std::pair<double, double>> expert_load;
};

// A part of a tensor that training must remember.
struct StateShard {
  std::string name;
  Shape shape;
  Window part;
  Shelf values;
  // Whether this rank is the one that saves it.
  bool owned;
};

// The name of a weight among the state.
inline std::string weight_state_name(const std::string& tensor) { return "weight/" + tensor; }
std::vector<StateShard> weight_state(const ShardedModel& weights);

// The rest of what training must remember. Random draws follow from the seed and these counts.
struct LearnerProgress {
  // Steps that were not skipped.
  int64_t updates = 0;
  LossScale loss_scale;
};

// A sharded model with its optimizer: all that a training step needs, on any device.
class Learner {
 public:
  Learner(const Decoder& model, ShardedModel& weights, AdamWOptions optimizer, Recompute recompute = Recompute::none);

  // Collective. The host waits for the device once, at the end. In fp16, a step that overflows is done again with a
  // lower loss scale, so that no rows are lost. The state does not change until `before_update` has returned.
  StepResult step(const StepBatches& batches, double rate, const std::function<void()>& before_update = [] {});

  // This rank's trained weights and their moments.
  std::vector<StateShard> state() const;
  const LearnerProgress& progress() const { return progress_; }
  void restore(const LearnerProgress& progress) { progress_ = progress; }

 private:
  Tensor find_gradients(const StepBatches& batches, float gradient_scale, std::vector<float>& expert_load);
  std::optional<std::pair<double, double>> extremes_of(const std::vector<float>& expert_load) const;

  const Decoder& model_;
  ShardedModel& weights_;
  AdamW optimizer_;
  Recompute recompute_;
  LearnerProgress progress_;
};

}  // namespace shale
