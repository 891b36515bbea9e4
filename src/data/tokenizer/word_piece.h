#pragma once

#include <shale/data/tokenizer/vocabulary.h>
#include <shale/data/tokenizer/word_model.h>

namespace shale {

// Takes the longest token that fits, again and again. Tokens after a word's first are those that start with `prefix`.
// A word that this does not cover, or that has over `max_characters`, is `unknown`.
WordModel word_piece(const Vocabulary& vocabulary, std::string_view prefix, int32_t unknown, int64_t max_characters);

}  // namespace shale
