#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace shale {

// What some editors put at the start of a UTF-8 file.
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

inline void remove_byte_order_mark(std::string& text) {
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
}

inline std::string ascii_lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char byte) { return std::tolower(byte); });
  return lower;
}

}  // namespace shale
