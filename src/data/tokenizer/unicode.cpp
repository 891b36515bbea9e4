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

constexpr auto canonical = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool joins_previous(int32_t code) {
  // Hangul's vowels and final consonants. U+11A7 joins nothing, though utf8proc would swallow it.
  const bool jamo = within(code, 0x1161, 0x1175) || within(code, 0x11a8, 0x11c2);
  return code >= 0x300 && (jamo || major_category(code) == 'M');
}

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

void append_character(std::string& text, int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}
bool is_one_character(std::string_view text) { return !text.empty() && first_character(text).size == text.size(); }

size_t skip_ascii(std::string_view text, size_t at) {
  for (uint64_t eight = 0; at + sizeof(eight) <= text.size(); at += sizeof(eight)) {
    std::memcpy(&eight, text.data() + at, sizeof(eight));
    if ((eight & 0x8080808080808080ULL) != 0) break;
  }
  while (at < text.size() && is_ascii(text[at])) ++at;
  return at;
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

std::string mend_utf8(std::string_view bytes) {
  std::string text;
  for (size_t at = find_invalid_utf8(bytes); at != std::string_view::npos; at = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, at)).append(replacement_character);
    // The fault takes in all bytes that could still have become a character.
    size_t size = std::min<size_t>(3, bytes.size() - at);
    int32_t code = 0;
    while (size > 1 && decode(std::string(bytes.substr(at, size)) + "\x80\x80", code) < 0) --size;
    bytes.remove_prefix(at + size);
  }
  return text.append(bytes);
}

bool is_space(int32_t code) {
  if (code < 0x80) return code == ' ' || within(code, '\t', '\r');
  return code == 0x85 || major_category(code) == 'Z';
}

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

bool is_control(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
}

std::optional<std::string> lowercase_of(int32_t code) {
  // The only letter that becomes two characters.
  if (code == 0x130) return "i\u0307";
  const int32_t lower = utf8proc_tolower(code);
  if (lower == code) return std::nullopt;
  std::string text;
  append_character(text, lower);
  return text;
}

bool is_python_space(int32_t code) { return is_space(code) || (code >= 0x1c && code <= 0x1f); }

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  for (const Side end : {Side::left, Side::right}) {
    while ((side == end || side == Side::both) && !text.empty()) {
      const auto [code, size] = end == Side::left ? first_character(text) : last_character(text);
      const std::string_view bytes = text.substr(end == Side::left ? 0 : text.size() - size, size);
      if (characters ? characters->find(bytes) == std::string_view::npos : !is_python_space(code)) break;
      text = text.substr(end == Side::left ? size : 0, text.size() - size);
    }
  }
  return text;
}

size_t Cluster::read(std::string_view text) {
  codes_.clear();
  size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (size > 0 && !joins_previous(character.code)) break;
    std::array<int32_t, 8> parts{};  // No canonical decomposition is longer than 4.
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), canonical, nullptr);
    std::copy_n(parts.begin(), count, std::back_inserter(codes_));
    size += character.size;
  }
  for (auto marks = codes_.begin(); codes_.end() - marks > 1;) {
    const auto starter = std::find_if(marks, codes_.end(), [](int32_t code) { return combining_class(code) == 0; });
    if (starter - marks > 1) put_in_order({marks, starter});
    marks = starter == codes_.end() ? starter : starter + 1;
  }
  return size;
}

void Cluster::compose() {
  if (codes_.size() > 1) codes_.resize(utf8proc_normalize_utf32(codes_.data(), std::ssize(codes_), canonical));
}

void Cluster::remove_accents() {
  std::erase_if(codes_, [](int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_MN; });
}

std::string_view Cluster::text() {
  text_.clear();
  for (const int32_t code : codes_) append_character(text_, code);
  return text_;
}

}  // namespace shale
