#include <algorithm>

#include <shale/data/tokenizer/added_tokens.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

uint64_t edge(int32_t node, char byte) { return pair_key(node, static_cast<uint8_t>(byte)); }

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(first_character(text.substr(at)).code)) {
    at += first_character(text.substr(at)).size;
  }
  return at;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  size_t bytes = 0;
  for (const AddedToken& token : tokens_) {
    if (token.content.size() > max_token_bytes)
      throw InputError("token {} is over {} bytes", token.id, max_token_bytes);
    bytes += token.content.size();
  }
  children_ = IntegerMap<int32_t>(bytes);

  for (size_t index = 0; index < tokens_.size(); ++index) {
    int32_t node = 0;
    for (const char byte : tokens_[index].content) {
      if (node == 0) first_bytes_.set(static_cast<uint8_t>(byte));
      if (children_.find(edge(node, byte)) == nullptr) {
        children_.set(edge(node, byte), static_cast<int32_t>(token_at_.size()));
        token_at_.emplace_back();
      }
      node = *children_.find(edge(node, byte));
    }
    token_at_[node] = index;
  }
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  int32_t node = 0;
  for (const char byte : text) {
    const int32_t* child = children_.find(edge(node, byte));
    if (child == nullptr) break;
    node = *child;
    if (token_at_[node]) longest = &tokens_[*token_at_[node]];
  }
  return longest;
}

void AddedTokens::split(std::string_view text, const std::function<void(int32_t, size_t)>& take_token,
                        const TakePiece& take_piece) const {
  size_t taken = 0;
  for (size_t at = tokens_.empty() ? text.size() : 0; at < text.size();) {
    const AddedToken* token = first_bytes_[static_cast<uint8_t>(text[at])] ? longest_prefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t start = at;
    at += token->content.size();
    if (token->single_word && touches_word(text.substr(0, start), text.substr(at))) continue;

    // A token of spaces may lie among those that the last token swallowed.
    std::string_view before = text.substr(taken, std::max(start, taken) - taken);
    if (token->strip_left) before = without_trailing_spaces(before);
    if (!before.empty()) take_piece(before);
    taken = token->strip_right ? skip_spaces(text, std::max(at, taken)) : at;
    take_token(token->id, taken);
  }
  if (taken < text.size()) take_piece(text.substr(taken));
}

}  // namespace shale
