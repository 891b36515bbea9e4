#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <shale/data/tokenizer/added_tokens.h>
#include <shale/data/tokenizer/pre_tokenizers.h>

namespace shale {

using Normalizer = std::function<std::string(std::string_view)>;
// Appends the tokens of one word, and returns how many of its characters it had to drop for want of a token.
using WordModel = std::function<int64_t(std::string_view, std::vector<int32_t>&)>;

// The stages of a tokenizer.json, in the order that text goes through them. An Encoder runs them.
struct Tokenizer {
  // From a model's folder. A component that is not known is an InputError that names it.
  static Tokenizer load(const std::filesystem::path& folder);

  std::string normalize(std::string_view text) const;

  AddedTokens raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokens normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  // Whether the model takes words through spell_bytes.
  bool byte_level = false;
  WordModel model;

  // The special tokens that go around a whole text.
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
  std::optional<int32_t> end_of_text;
};

// Turns text into tokens, and remembers the words that it has seen. Each thread needs its own.
class Encoder {
 public:
  // The tokenizer must outlive it.
  explicit Encoder(const Tokenizer& tokenizer);

  const Tokenizer& tokenizer() const { return *tokenizer_; }

  // Appends the tokens of valid UTF-8, without the prefix and suffix. Returns how many characters (bytes, at the byte
  // level) the model dropped.
  int64_t encode(std::string_view text, std::vector<int32_t>& ids);

 private:
  // Fills one cache line.
  struct alignas(64) KnownWord {
    uint8_t size = 0;
    uint8_t count = 0;
    std::array<char, 26> bytes{};
    std::array<int32_t, 9> ids{};
  };

  void pre_tokenize(std::string_view piece, size_t stage);
  void encode_word(std::string_view word);
  void run_model(std::string_view word);

  const Tokenizer* tokenizer_;
  // Each word has one place, where it replaces any other.
  std::vector<KnownWord> known_words_;
  std::string spelling_;
  // The results of the call that is under way.
  std::vector<int32_t>* ids_ = nullptr;
  int64_t dropped_ = 0;
};

}  // namespace shale
