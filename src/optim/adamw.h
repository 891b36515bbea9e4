#pragma once

#include <string>
#include <vector>

#include <shale/io/store_room.h>
#include <shale/runtime/communicator.h>
#include <shale/runtime/window.h>

namespace shale {

// This rank's part of one of a checkpoint's tensors. Both arrays are of one dtype.
struct ParameterShard {
  Shelf weight;
  Shelf gradient;
  // Of the whole.
  Shape shape;
  std::string name;
  Window part;
  // Of the ranks that hold the same part, one answers for it: in the norm, and in a checkpoint.
  bool owned = true;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  // Not applied to one-dimensional parameters.
  double weight_decay = 0.1;
  // Of the norm over all ranks; 0 for no clipping.
  double clip_norm = 1.0;
  // For rounding, when the state is bf16.
  uint64_t seed = 0;
  // Of the moments. Unless it is the device, the host does the update.
  Place place = Place::device;
};

// PyTorch's AdamW and clip_grad_norm_, on shards. The moments have the dtype of the weights.
class AdamW {
 public:
  struct Slot {
    ParameterShard shard;
    Shelf mean;
    Shelf mean_square;
  };

  AdamW(StoreRoom& store, Communicator& ranks, const std::vector<ParameterShard>& shards, AdamWOptions options);

  const std::vector<Slot>& slots() const { return slots_; }

  // Collective. Makes update `number`, counted from 1, with gradients that are `gradient_scale` times too large.
  // Returns their true norm before clipping; for that, it waits for the device. If the norm is not finite, nothing
  // changes on any rank.
  double update(int64_t number, double rate, double gradient_scale = 1);

 private:
  Tensor squared_norm();
  Tensor on_updater(const Shelf& shelf) const;

  Device& device_;
  Device& updater_;
  Communicator& ranks_;
  std::vector<Slot> slots_;
  AdamWOptions options_;
};

}  // namespace shale
