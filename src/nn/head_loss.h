#pragma once

#include <shale/nn/token_table.h>

namespace shale {

// Where a loss goes. Knowing its weight beforehand lets an op find its gradients while its temporaries are at hand.
struct Objective {
  // One fp32 value, to which `weight` times the summed loss is added.
  Tensor total;
  float weight = 1;
  // Multiplies the gradients only, to keep them within fp16's range.
  float gradient_scale = 1;
};

// Adds to the objective the cross-entropy of hidden * head^T, for a table that is `as_head`, over the rows whose target
// is not negative. On a tape, it also gives the head and `hidden` their gradients at once. Logits exist for a chunk of
// rows at a time, in at most about `logit_bytes`; 0 picks a size that suits the device.
void add_head_loss(const Variable& hidden, const TokenTable& head, std::span<const int32_t> targets,
                   const Objective& objective, int64_t logit_bytes = 0);

}  // namespace shale
