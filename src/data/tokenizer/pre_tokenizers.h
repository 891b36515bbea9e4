#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <shale/data/tokenizer/regex.h>
#include <shale/runtime/integers.h>

namespace shale {

// Takes a piece of text that is not empty, and lives only during the call.
using TakePiece = std::function<void(std::string_view)>;
// Divides text into pieces that no token spans.
using PreTokenizer = std::function<void(std::string_view, const TakePiece&)>;

// What becomes of the text that a pattern matches.
enum class SplitBehavior : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

// With `invert`, the text between matches takes their role.
PreTokenizer split_on(Regex pattern, SplitBehavior behavior, bool invert = false);
PreTokenizer split_digits(bool individually);

// The three parts of ByteLevel.
PreTokenizer add_prefix_space();
PreTokenizer split_as_gpt2();
// Spells each byte with the printable character that stands for it in a vocabulary.
void spell_bytes(std::string_view bytes, std::string& spelling);

}  // namespace shale
