#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <shale/data/tokenizer/integer_map.h>
#include <shale/data/tokenizer/pre_tokenizers.h>

namespace shale {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  // It does not match inside a word.
  bool single_word = false;
  // It swallows the spaces before it, or after it.
  bool strip_left = false;
  bool strip_right = false;
};

// Tokens that are found in the text before it is divided into words: the leftmost first, and there the longest.
class AddedTokens {
 public:
  // Bounds the work done at each place in a text.
  static constexpr size_t max_token_bytes = 1024;

  explicit AddedTokens(std::vector<AddedToken> tokens = {});

  // Goes through `text`, handing over each token with the offset of its end, and the pieces between them.
  void split(std::string_view text, const std::function<void(int32_t, size_t)>& take_token,
             const TakePiece& take_piece) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
  // A trie: the node that a node and a byte lead to, and the index of the token that ends at each node.
  IntegerMap<int32_t> children_;
  std::vector<std::optional<size_t>> token_at_{std::nullopt};
};

}  // namespace shale
