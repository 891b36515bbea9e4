#pragma once

#include <bit>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

// A hash table in one array, for lookups in inner loops: one costs about one cache miss. The key of all ones is
// reserved.
template <class Value>
class IntegerMap {
 public:
  // It does not grow: no more than `capacity` keys may be set.
  explicit IntegerMap(size_t capacity = 0) : slots_(std::bit_ceil(2 * capacity + 1)) {}

  void set(uint64_t key, Value value) { slots_[position_of(key)] = {key, value}; }

  const Value* find(uint64_t key) const {
    const Slot& slot = slots_[position_of(key)];
    return slot.key == key ? &slot.value : nullptr;
  }

 private:
  static constexpr uint64_t vacant = ~uint64_t{0};

  struct Slot {
    uint64_t key = vacant;
    Value value{};
  };

  size_t position_of(uint64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t at = scramble(key) & mask;
    while (slots_[at].key != key && slots_[at].key != vacant) at = (at + 1) & mask;
    return at;
  }

  std::vector<Slot> slots_;
};

// Two numbers that are not negative, as one key.
constexpr uint64_t pair_key(int32_t first, int32_t second) {
  return static_cast<uint64_t>(first) << 32U | static_cast<uint64_t>(second);
}

}  // namespace shale
