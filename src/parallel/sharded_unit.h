#pragma once

#include <shale/optim/adamw.h>
#include <shale/parallel/shard_layout.h>
#include <shale/runtime/device.h>

namespace shale {

struct ShardOptions {
  // Of the gathered weights, and so of the activations.
  DType compute = DType::f32;
  // Of this rank's weights and gradients. Gradients are always summed over ranks in fp32.
  DType stored = DType::f32;
  // For rounding, when they are stored in bf16.
  uint64_t seed = 0;
  // Without it, there are no gradients.
  bool training = true;
};

// A reduction that is under way, and the memory that it reads.
struct Reduction {
  Event done;
  Tensor bucket;
};

// One rank's shard of one unit, and its traffic. ShardedModel decides when that happens.
class ShardedUnit {
 public:
  ShardedUnit(Unit& unit, Device& device, Communicator& ranks, ShardOptions options);

  const Unit& unit() const { return unit_; }
  const ShardLayout& layout() const { return layout_; }
  // Flat, with the layout's padding.
  const Tensor& weights() const { return weights_; }
  void append_shards(std::vector<ParameterShard>& shards) const;

  // Starts to gather the whole unit on the gather stream, unless that has been done.
  void prefetch();
  // Makes the compute stream wait for the gather, and lends the parameters their values.
  void fetch();
  void release();

  void open_gradients();
  // Starts to add the bucket, summed over all ranks, to this rank's gradient.
  Reduction close_gradients();
  // The next gradient replaces the present one, which spares a pass to zero it.
  void forget_gradient(uint64_t rounding_key) {
    has_gradient_ = false;
    rounding_key_ = rounding_key;
  }
  bool has_gradient() const { return has_gradient_; }

 private:
  Tensor view_of(size_t parameter, const Tensor& whole) const;
  bool alone() const { return ranks_.size() == 1; }

  Unit& unit_;
  Device& device_;
  Communicator& ranks_;
  ShardOptions options_;
  ShardLayout layout_;

  Tensor weights_;
  Tensor gradient_;
  bool has_gradient_ = false;
  uint64_t rounding_key_ = 0;

  Tensor gathered_;
  Event gather_done_;
  Tensor bucket_;
};

}  // namespace shale
