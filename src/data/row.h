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
  // In a packed row, where each document but the first starts. Attention stays inside a document.
  std::vector<int32_t> starts;
  // The label that follows the last token, where packing has cut a document.
  int32_t next_label = no_target;

  std::span<const int32_t> every_label() const { return labels.empty() ? ids : labels; }

  // What a causal model should predict from each token.
  std::vector<int32_t> targets() const {
    if (ids.empty()) return {};
    std::vector<int32_t> next(every_label().begin() + 1, every_label().end());
    next.push_back(next_label);
    for (const int32_t start : starts) next[start - 1] = no_target;
    return next;
  }
};

struct RowSize {
  int32_t tokens = 0;
  int32_t targets = 0;
};

}  // namespace shale
