#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <shale/data/tokenizer/regex.h>
#include <shale/data/tokenizer/rewrite.h>

namespace shale {

// Takes a piece, never empty, of the text that is being divided.
using TakePiece = std::function<void(std::string_view)>;
// Divides text into pieces that no token spans.
using Splitter = std::function<void(std::string_view, const TakePiece&)>;

// What becomes of the text that a pattern matches.
enum class SplitBehavior : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

// With `invert`, the text between matches takes their role.
Splitter split_on(Regex pattern, SplitBehavior behavior, bool invert = false);
Splitter split_digits(bool individually);

// Drops spaces, and sets each punctuation mark apart.
void split_as_bert(std::string_view text, const TakePiece& take);

// Where Metaspace puts a space in front: nowhere, at the start of a text, or after each added token too.
enum class PrependScheme : uint8_t { never, first, always };
// Metaspace without its split: spells each space as `sign`.
Rewriter mark_spaces(std::string sign, PrependScheme scheme);

// The three parts of ByteLevel.
Rewriter add_prefix_space();
Splitter split_as_gpt2();
// Spells each byte with the printable character that stands for it in a vocabulary.
void spell_bytes(std::string_view bytes, std::string& spelling);
// Nothing, if a character stands for no byte.
std::optional<std::string> unspell_bytes(std::string_view spelling);

}  // namespace shale
