#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

struct WordToken {
  int32_t id;
  // The offset in its word at which it ends.
  int32_t end;
};

// Fills an empty list with the tokens of one word, and returns how many characters it had to drop for want of a token.
using WordModel = std::function<int64_t(std::string_view, std::vector<WordToken>&)>;

}  // namespace shale
