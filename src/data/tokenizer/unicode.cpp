#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <span>
#include <vector>

#include <utf8proc.h>

#include <shale/data/tokenizer/unicode.h>

namespace shale {
namespace {

// The size of the first character, or a negative number if it is malformed.
utf8proc_ssize_t decode(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
}

constexpr bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

size_t skip_ascii(std::string_view text, size_t at) {
  for (uint64_t eight = 0; at + sizeof(eight) <= text.size(); at += sizeof(eight)) {
    std::memcpy(&eight, text.data() + at, sizeof(eight));
    if ((eight & 0x8080808080808080ULL) != 0) break;
  }
  while (at < text.size() && is_ascii(text[at])) ++at;
  return at;
}

constexpr bool within(int32_t value, int32_t first, int32_t last) { return first <= value && value <= last; }

// The first letter of the general category: L, M, N, P, S, Z or C.
char major_category(int32_t code) { return utf8proc_category_string(code)[0]; }

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// By class; marks of one class keep their order.
void put_in_order(std::span<int32_t> marks) {
  std::map<int, std::vector<int32_t>> by_class;
  for (const int32_t mark : marks) by_class[combining_class(mark)].push_back(mark);
  auto next = marks.begin();
  for (const auto& group : by_class) next = std::ranges::copy(group.second, next).out;
}

// utf8proc_NFC would do, but it takes quadratic time to order a long run of combining marks.
class Composer {
 public:
  void add(int32_t code) {
    std::array<int32_t, 8> parts{};  // No canonical decomposition is longer than 4.
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    codes_.insert(codes_.end(), parts.begin(), parts.begin() + count);
  }

  void flush_to(std::string& text) {
    for (auto marks = codes_.begin(); marks != codes_.end();) {
      const auto starter = std::find_if(marks, codes_.end(), [](int32_t code) { return combining_class(code) == 0; });
      if (starter - marks > 1) put_in_order({marks, starter});
      marks = starter == codes_.end() ? starter : starter + 1;
    }
    codes_.push_back(0);  // Room for the terminator that utf8proc writes.
    const auto size = utf8proc_reencode(codes_.data(), std::ssize(codes_) - 1, options);
    text.append(reinterpret_cast<const char*>(codes_.data()), size);
    codes_.clear();
  }

 private:
  static constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

  std::vector<int32_t> codes_;
};

}  // namespace

Character first_character(std::string_view text) {
  if (is_ascii(text.front())) return {static_cast<uint8_t>(text.front()), 1};
  Character character{};
  character.size = decode(text, character.code);
  return character;
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = skip_ascii(text, 0); at < text.size(); at = skip_ascii(text, at)) {
    int32_t code = 0;
    const auto size = decode(text.substr(at), code);
    if (size < 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

bool is_space(int32_t code) { return within(code, '\t', '\r') || code == 0x85 || major_category(code) == 'Z'; }
bool is_letter_or_number(int32_t code) { return major_category(code) == 'L' || major_category(code) == 'N'; }
bool is_punctuation(int32_t code) { return major_category(code) == 'P'; }

bool is_word_character(int32_t code) {
  const std::string_view category = utf8proc_category_string(code);
  const bool joiner = within(code, 0x200c, 0x200d);
  const bool enclosed_letter = within(code, 0x24b6, 0x24e9) || within(code, 0x1f130, 0x1f149) ||
                               within(code, 0x1f150, 0x1f169) || within(code, 0x1f170, 0x1f189);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" || category == "Pc" ||
         joiner || enclosed_letter;
}

std::string to_nfc(std::string_view text) {
  // This vowel combines with nothing, but utf8proc takes it for an empty final consonant and swallows it.
  constexpr int32_t hangul_o_yae = 0x11a7;
  std::string result;
  result.reserve(text.size());
  Composer composer;
  for (size_t at = 0; at < text.size();) {
    // ASCII stays as it is, except that the last of a run may take an accent.
    const size_t plain_end = std::max(skip_ascii(text, at), at + 1) - 1;
    result += text.substr(at, plain_end - at);
    at = plain_end;
    do {
      const Character character = first_character(text.substr(at));
      if (character.code == hangul_o_yae) composer.flush_to(result);
      composer.add(character.code);
      at += character.size;
    } while (at < text.size() && !is_ascii(text[at]));
    composer.flush_to(result);
  }
  return result;
}

}  // namespace shale
