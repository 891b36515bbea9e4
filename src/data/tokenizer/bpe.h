#pragma once

#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <shale/data/tokenizer/integer_map.h>
#include <shale/data/tokenizer/vocabulary.h>

namespace shale {

struct BpeOptions {
  // Stands for a character that the vocabulary lacks. Without it, such a character is dropped.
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

  // Appends the word's tokens, and returns how many characters were dropped.
  int64_t operator()(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };
  struct Symbol;

  void apply_merges(std::pmr::vector<Symbol>& symbols) const;

  BpeOptions options_;
  IntegerMap<int32_t> characters_;
  IntegerMap<Merge> merges_;
  Vocabulary whole_words_;
};

}  // namespace shale
