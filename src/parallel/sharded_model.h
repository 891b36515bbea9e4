#pragma once

#include <deque>
#include <memory>

#include <shale/nn/module.h>
#include <shale/parallel/sharded_unit.h>

namespace shale {

// Holds this rank's shard of every unit of a model (ZeRO stage 3), and schedules their traffic beside the arithmetic.
// It learns the order in which a pass fetches units, and from the second pass on gathers one unit ahead.
class ShardedModel {
 public:
  // Seals the model and allocates the shards, with weights of zero.
  ShardedModel(Module& model, Device& device, Communicator& ranks, ShardOptions options);
  ~ShardedModel();
  ShardedModel(const ShardedModel&) = delete;
  ShardedModel& operator=(const ShardedModel&) = delete;

  Device& device() const { return device_; }
  Communicator& ranks() const { return ranks_; }
  DType compute_dtype() const { return options_.compute; }
  const std::deque<ShardedUnit>& units() const { return units_; }
  std::vector<ParameterShard> shards() const;

  // Before a step's first pass, which starts new gradients. The number keys their stochastic rounding.
  void begin_accumulation(int64_t step);
  // After each forward, or forward and backward.
  void end_pass();
  // After a step's last pass. Once the compute stream gets here, the shards hold the step's gradients.
  void end_accumulation();

 private:
  class Host;

  void fetch(ShardedUnit& unit);
  void await_reductions(size_t left_under_way);

  Device& device_;
  Communicator& ranks_;
  ShardOptions options_;
  std::deque<ShardedUnit> units_;
  std::vector<std::unique_ptr<Host>> hosts_;
  int64_t largest_unit_ = 0;

  // The fetches of the last pass, corrected up to `fetches_` by those of this one.
  std::vector<ShardedUnit*> order_;
  size_t fetches_ = 0;
  std::deque<Reduction> reductions_;
};

}  // namespace shale
