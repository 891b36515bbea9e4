#include <algorithm>

#include <shale/data/tokenizer/unicode.h>
#include <shale/data/tokenizer/word_piece.h>

namespace shale {
namespace {

class Pieces {
 public:
  Pieces(const Vocabulary& vocabulary, std::string_view prefix) {
    for (const auto& [token, id] : vocabulary) {
      if (!token.starts_with(prefix)) continue;
      ids_.set(token.substr(prefix.size()), id);
      longest_ = std::max(longest_, token.size() - prefix.size());
    }
  }

  std::optional<WordToken> longest_at(std::string_view word, size_t start) const {
    for (size_t end = std::min(word.size(), start + longest_); end > start; --end) {
      if (end < word.size() && is_continuation(word[end])) continue;
      if (const auto id = ids_.find(word.substr(start, end - start))) return WordToken{*id, static_cast<int32_t>(end)};
    }
    return std::nullopt;
  }

 private:
  Vocabulary ids_;
  size_t longest_ = 0;
};

}  // namespace

WordModel word_piece(const Vocabulary& vocabulary, std::string_view prefix, int32_t unknown, int64_t max_characters) {
  return [=, first = Pieces(vocabulary, ""), later = Pieces(vocabulary, prefix)](std::string_view word,
                                                                                 std::vector<WordToken>& tokens) {
    size_t at = 0;
    while (at < word.size() && (at > 0 || count_characters(word) <= max_characters)) {
      const std::optional<WordToken> token = (at == 0 ? first : later).longest_at(word, at);
      if (!token) break;
      tokens.push_back(*token);
      at = token->end;
    }
    if (at < word.size()) tokens = {{unknown, static_cast<int32_t>(word.size())}};
    return 0;
  };
}

}  // namespace shale
