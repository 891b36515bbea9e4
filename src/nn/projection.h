#pragma once

#include <optional>

#include <shale/nn/unit.h>

namespace shale {

struct LoraOptions {
  int64_t rank;
  float scale;
  float dropout = 0;
};

// LoRA: a projection's result gains scale * dropout(x) * down^T * up^T.
struct Adapter {
  LoraOptions options;
  // Of `down`.
  const Unit* unit;
  Parameter* down;
  Parameter* up;

  // All of that but the product with `up`.
  Variable narrow(const Variable& x) const;
};

// What PyTorch calls a linear layer. Here it is some rows of a weight, or one slice of a head.
struct Projection {
  std::string name;
  Unit* unit;
  Parameter* weight;
  int64_t outputs;
  bool in_head = false;
  std::optional<Adapter> adapter;
};

}  // namespace shale
