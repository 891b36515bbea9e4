#pragma once

#include <span>
#include <vector>

#include <shale/runtime/tensor.h>

namespace shale {

// The gradient of a piece of a table: only the rows that were looked up, in fp32. They are added up in an order that
// depends only on what was given, so replicas that are given the same agree to the bit.
class SparseGradient {
 public:
  struct Rows {
    // Distinct, and rising.
    std::vector<int32_t> ids;
    Tensor values;
    // The squared norm of each.
    Tensor squares;
  };

  SparseGradient(Device& device, int64_t rows, int64_t columns) : device_(device), rows_(rows), columns_(columns) {}

  void clear() { parts_.clear(); }
  // Adds row sources[i] of `values` to row ids[i].
  void add(std::span<const int32_t> ids, const std::vector<int32_t>& sources, View values);
  // Adds up all that came. Null if nothing did.
  Rows* total();

 private:
  Rows coalesced(std::span<const int32_t> ids, const std::vector<int32_t>& sources, View values) const;
  int64_t rows_held() const;
  void merge();

  Device& device_;
  int64_t rows_;
  int64_t columns_;
  std::vector<Rows> parts_;
};

}  // namespace shale
