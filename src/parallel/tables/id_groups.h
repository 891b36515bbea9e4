#pragma once

#include <span>
#include <vector>

#include <shale/runtime/device.h>

namespace shale {

// A list of ids, grouped by id. One radix sort removes the repeats, puts each rank's rows together, and gives the order
// in which to add up gradients.
struct IdGroups {
  // Distinct, and rising.
  std::vector<int32_t> ids;
  // Where each group starts among the members, and where the last one ends.
  std::vector<int32_t> starts;
  // Positions in the list, rising within a group.
  std::vector<int32_t> members;
  // For each position.
  std::vector<int32_t> group_of;

  // The ids are below `limit`. Meta has no data, and plans for ids that repeat as little as they can, evenly spread.
  static IdGroups of(std::span<const int32_t> list, int64_t limit, const Device& device);

  int64_t size() const { return std::ssize(ids); }
  int64_t groups_below(int64_t id) const;

  // One value for each position, in the order of the members.
  template <class T>
  std::vector<T> by_member(const std::vector<T>& values) const {
    std::vector<T> ordered(values.size());
    for (size_t i = 0; i < ordered.size(); ++i) ordered[i] = values[members[i]];
    return ordered;
  }
};

}  // namespace shale
