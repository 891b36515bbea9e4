#include <algorithm>
#include <bit>
#include <numeric>

#include <shale/parallel/tables/id_groups.h>
#include <shale/runtime/meta.h>

namespace shale {
namespace {

struct Entry {
  int32_t id;
  int32_t position;
};

int64_t bits_of(int64_t value) { return std::bit_width(static_cast<uint64_t>(value)); }

// Stable. A digit has no more values than there are entries, and few enough that their counts stay in the cache.
void sort_by_id(std::vector<Entry>& entries, int64_t limit) {
  const int64_t bits = bits_of(larger(limit - 1, 1));
  const int64_t passes = ceil_div(bits, std::clamp<int64_t>(bits_of(std::ssize(entries)) - 1, 4, 12));
  const int64_t digit_bits = ceil_div(bits, passes);
  const int32_t mask = (1 << digit_bits) - 1;
  std::vector<Entry> sorted(entries.size());
  std::vector<int32_t> next;
  for (int64_t shift = 0; shift < bits; shift += digit_bits) {
    next.assign(mask + 1, 0);
    for (const Entry entry : entries) ++next[entry.id >> shift & mask];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Entry entry : entries) sorted[next[entry.id >> shift & mask]++] = entry;
    entries.swap(sorted);
  }
}

}  // namespace

IdGroups IdGroups::of(std::span<const int32_t> list, int64_t limit, const Device& device) {
  const auto count = static_cast<int32_t>(list.size());
  const bool planning = dynamic_cast<const MetaDevice*>(&device) != nullptr;
  std::vector<Entry> entries(count);
  for (int32_t i = 0; i < count; ++i) entries[i] = {planning ? static_cast<int32_t>(i * limit / count) : list[i], i};
  sort_by_id(entries, limit);

  using Integers = std::vector<int32_t>;
  IdGroups groups{Integers(count), Integers(count), Integers(count), Integers(count)};
  int32_t found = 0;
  int32_t previous = -1;
  // Without a branch, which repeats would make unpredictable: a repeat is written too, and then written over.
  for (int32_t i = 0; i < count; ++i) {
    const auto [id, position] = entries[i];
    groups.ids[found] = id;
    groups.starts[found] = i;
    found += static_cast<int32_t>(id != previous);
    previous = id;
    groups.members[i] = position;
    groups.group_of[position] = found - 1;
  }
  groups.ids.resize(found);
  groups.starts.resize(found);
  groups.starts.push_back(count);
  return groups;
}

int64_t IdGroups::groups_below(int64_t id) const { return std::ranges::lower_bound(ids, id) - ids.begin(); }

}  // namespace shale
