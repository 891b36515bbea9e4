#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <shale/runtime/integers.h>

// Text is UTF-8. Only find_invalid_utf8, mend_utf8 and the tests of single bytes accept bytes that are not.
namespace shale {

constexpr std::string_view replacement_character = "\ufffd";

struct Character {
  int32_t code;
  size_t size;
};

// The text must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

constexpr bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
// Whether the byte lies inside a character.
constexpr bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0U) == 0x80U; }

// Calls `take` with each character's code, and the offsets of its start and end.
template <class Take>
void for_each_character(std::string_view text, Take take) {
  for (size_t at = 0; at < text.size();) {
    const Character character =
        is_ascii(text[at]) ? Character{static_cast<uint8_t>(text[at]), 1} : first_character(text.substr(at));
    take(character.code, at, at + character.size);
    at += character.size;
  }
}

void append_character(std::string& text, int32_t code);
int64_t count_characters(std::string_view text);
bool is_one_character(std::string_view text);
// The first offset from `at` on that is not ASCII's, or the end.
size_t skip_ascii(std::string_view text, size_t at);

// The offset of the first byte that is not part of a well-formed character, or npos.
size_t find_invalid_utf8(std::string_view text);
// With a replacement character for each stray byte, and for each character that is cut short.
std::string mend_utf8(std::string_view bytes);

constexpr bool within(int32_t code, int32_t first, int32_t last) { return first <= code && code <= last; }
bool is_space(int32_t code);
bool is_letter_or_number(int32_t code);
bool is_punctuation(int32_t code);
// Unicode's \w.
bool is_word_character(int32_t code);
// Control, format and private-use characters.
bool is_control(int32_t code);
// Nothing, if lowercasing does not change it.
std::optional<std::string> lowercase_of(int32_t code);

// Python also counts the separators U+001C to U+001F.
bool is_python_space(int32_t code);

enum class Side : uint8_t { left, right, both };
// As Python does: removes white space, or else the given characters.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters = {});

// A character and the marks after it, which Unicode's normal forms change only together. utf8proc_NFC would do for a
// whole text, but it loses offsets, and takes quadratic time to order a long run of marks.
class Cluster {
 public:
  // Takes the text's first cluster, in the form NFD, and returns its size in the text.
  size_t read(std::string_view text);
  void compose();
  void remove_accents();
  // Lives until the next call.
  std::string_view text();

 private:
  std::vector<int32_t> codes_;
  std::string text_;
};

}  // namespace shale
