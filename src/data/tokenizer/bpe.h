#pragma once

#include <array>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <shale/data/tokenizer/integer_map.h>
#include <shale/data/tokenizer/pre_tokenizers.h>
#include <shale/data/tokenizer/vocabulary.h>
#include <shale/data/tokenizer/word_model.h>

namespace shale {

struct BpeOptions {
  // A character that the vocabulary lacks becomes the tokens of its bytes, such as <0x0A>, if it has those.
  bool byte_fallback = false;
  // Stands for a character that has no tokens. Without it, such a character is dropped.
  std::optional<int32_t> unknown;
  // One `unknown` stands for a whole run of them.
  bool fuse_unknown = false;
  // A word that is in the vocabulary is one token, whether or not merges lead to it.
  bool ignore_merges = false;
};

// Byte-pair encoding. A word of n characters takes O(n log n) time.
class Bpe {
 public:
  using Pair = std::pair<std::string_view, std::string_view>;

  // Earlier merges are applied first.
  Bpe(const Vocabulary& vocabulary, std::span<const Pair> merges, BpeOptions options);

  // A WordModel.
  int64_t operator()(std::string_view word, std::vector<WordToken>& tokens) const;

  // A Splitter that changes no token, unless merges are ignored: it cuts between characters that no merge joins. Text
  // that no pre-tokenizer divides thus still comes as short words, which an Encoder can remember.
  void split_between_merges(std::string_view text, const TakePiece& take) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };
  struct Symbol;

  int64_t spell(std::string_view word, std::pmr::vector<Symbol>& symbols) const;
  void apply_merges(std::pmr::vector<Symbol>& symbols) const;

  BpeOptions options_;
  IntegerMap<int32_t> characters_;
  std::array<std::optional<int32_t>, 256> bytes_;
  IntegerMap<Merge> merges_;
  // By hash, whether two characters meet in the middle of a merge. A collision only costs a cut.
  std::vector<bool> junctions_;
  Vocabulary whole_words_;
};

}  // namespace shale
