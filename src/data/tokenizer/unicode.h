#pragma once

#include <string>
#include <string_view>

#include <shale/runtime/integers.h>

// Text is UTF-8. Only find_invalid_utf8 and is_continuation accept bytes that are not.
namespace shale {

struct Character {
  int32_t code;
  size_t size;
};

// The text must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// Whether the byte lies inside a character.
constexpr bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0U) == 0x80U; }

// The offset of the first byte that is not part of a well-formed character, or npos.
size_t find_invalid_utf8(std::string_view text);

bool is_space(int32_t code);
bool is_letter_or_number(int32_t code);
bool is_punctuation(int32_t code);
// Unicode's \w.
bool is_word_character(int32_t code);

std::string to_nfc(std::string_view text);

}  // namespace shale
