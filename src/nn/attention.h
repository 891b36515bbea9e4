#pragma once

#include <shale/nn/kv_cache.h>
#include <shale/nn/rotary.h>

namespace shale {

// The rows of a batch, which are joined with no padding.
struct Sequences {
  // Where each starts, and where the last ends.
  std::shared_ptr<const std::vector<int32_t>> offsets;
  Rotary rotary;
  // Only in generation.
  KvCache* cache = nullptr;
};

// Causal self-attention within each sequence, with rotary positions and grouped key heads.
struct SelfAttention {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  // How many keys a query sees, its own included; 0 for all.
  int64_t window = 0;
  // Of each head, before it is rotated.
  std::optional<RmsNorm> q_norm;
  std::optional<RmsNorm> k_norm;

  // The columns of `qkv` are the query heads, then the key heads, then the value heads.
  Variable operator()(const Variable& qkv, const Sequences& sequences) const;
};

}  // namespace shale
