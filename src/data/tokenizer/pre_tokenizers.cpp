#include <algorithm>
#include <array>
#include <cctype>

#include <shale/data/tokenizer/pre_tokenizers.h>
#include <shale/data/tokenizer/unicode.h>

namespace shale {
namespace {

// Turns the stretches of a text, each a match or not, into pieces.
class Joiner {
 public:
  Joiner(std::string_view text, SplitBehavior behavior, const TakePiece& take)
      : text_(text), behavior_(behavior), take_(take) {}

  size_t end() const { return end_; }

  void add(size_t end, bool match) {
    if (!joins_previous(match)) flush();
    end_ = end;
    after_match_ = match;
    if (match && behavior_ == SplitBehavior::removed) start_ = end_;
  }

  void flush() {
    if (start_ < end_) take_(text_.substr(start_, end_ - start_));
    start_ = end_;
  }

 private:
  bool joins_previous(bool match) const {
    if (behavior_ == SplitBehavior::merged_with_previous) return match && !after_match_;
    if (behavior_ == SplitBehavior::merged_with_next) return !match && after_match_;
    return behavior_ == SplitBehavior::contiguous && match == after_match_;
  }

  std::string_view text_;
  SplitBehavior behavior_;
  const TakePiece& take_;
  size_t start_ = 0;
  size_t end_ = 0;
  bool after_match_ = false;
};

// Bytes that Latin-1 prints stand for themselves; the others take the characters from U+0100 on, in order.
constexpr std::array<uint32_t, 256> byte_characters = [] {
  std::array<uint32_t, 256> codes{};
  uint32_t spare = 0x100;
  for (uint32_t byte = 0; byte < codes.size(); ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    codes[byte] = printable ? byte : spare++;
  }
  return codes;
}();

}  // namespace

Splitter split_on(Regex pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](std::string_view text, const TakePiece& take) {
    Joiner joiner(text, behavior, take);
    pattern.find_all(text, [&joiner, invert](size_t start, size_t end) {
      if (start > joiner.end()) joiner.add(start, invert);
      joiner.add(end, !invert);
    });
    if (text.size() > joiner.end()) joiner.add(text.size(), invert);
    joiner.flush();
  };
}

Splitter split_digits(bool individually) {
  return split_on(Regex(individually ? R"(\p{N})" : R"(\p{N}+)"), SplitBehavior::isolated);
}

void split_as_bert(std::string_view text, const TakePiece& take) {
  size_t word = 0;
  for_each_character(text, [&](int32_t code, size_t start, size_t end) {
    if (within(code, 'a', 'z')) return;
    const bool sign = code < 0x80 ? std::ispunct(code) != 0 : is_punctuation(code);
    if (!sign && !is_space(code)) return;
    if (word < start) take(text.substr(word, start - word));
    if (sign) take(text.substr(start, end - start));
    word = end;
  });
  if (word < text.size()) take(text.substr(word));
}

Rewriter mark_spaces(std::string sign, PrependScheme scheme) {
  return [sign = std::move(sign), scheme](Rewrite& text) {
    const std::string_view original = text.original();
    const bool wanted = (scheme != PrependScheme::never && text.place() == TextPlace::starts_text) ||
                        (scheme == PrependScheme::always && text.place() == TextPlace::inside);
    if (wanted && !original.starts_with(' ') && !original.starts_with(sign)) text.insert(0, sign);
    for (size_t at = original.find(' '); at != std::string_view::npos; at = original.find(' ', at + 1)) {
      text.replace(at, at + 1, sign);
    }
  };
}

Rewriter add_prefix_space() { return mark_spaces(" ", PrependScheme::always); }

Splitter split_as_gpt2() {
  return split_on(Regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
                  SplitBehavior::isolated);
}

void spell_bytes(std::string_view bytes, std::string& spelling) {
  spelling.clear();
  for (const char byte : bytes) {
    const uint32_t code = byte_characters[static_cast<uint8_t>(byte)];
    if (code >= 0x80) spelling += static_cast<char>(0xc0U | code >> 6U);
    spelling += static_cast<char>(code >= 0x80 ? 0x80U | (code & 0x3fU) : code);
  }
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  bool spelled = true;
  for_each_character(spelling, [&](int32_t code, size_t /*start*/, size_t /*end*/) {
    const auto* found = std::ranges::find(byte_characters, static_cast<uint32_t>(code));
    spelled = spelled && found != byte_characters.end();
    bytes += static_cast<char>(found - byte_characters.begin());
  });
  return spelled ? std::optional(bytes) : std::nullopt;
}

}  // namespace shale
