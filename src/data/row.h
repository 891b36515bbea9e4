#pragma once

#include <span>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

// The label, or target, of a token that nothing is learned from.
constexpr int32_t no_target = -100;

struct Row {
  std::vector<int32_t> ids;
  // As in transformers: aligned with `ids`, not shifted. Empty when every token is its own label.
  std::vector<int32_t> labels;

  // What a causal model should predict from each token but the last.
  std::span<const int32_t> targets() const {
    return ids.empty() ? std::span<const int32_t>() : std::span(labels.empty() ? ids : labels).subspan(1);
  }
};

struct RowSize {
  int32_t tokens = 0;
  int32_t targets = 0;
};

}  // namespace shale
