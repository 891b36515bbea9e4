#include <array>

#include <shale/data/tokenizer/pre_tokenizers.h>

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

PreTokenizer split_on(Regex pattern, SplitBehavior behavior, bool invert) {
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

PreTokenizer split_digits(bool individually) {
  return split_on(Regex(individually ? R"(\p{N})" : R"(\p{N}+)"), SplitBehavior::isolated);
}

PreTokenizer add_prefix_space() {
  return [](std::string_view text, const TakePiece& take) {
    if (text.starts_with(' ')) return take(text);
    take(' ' + std::string(text));
  };
}

PreTokenizer split_as_gpt2() {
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

}  // namespace shale
