#pragma once

#include <shale/data/tokenizer/regex.h>
#include <shale/data/tokenizer/rewrite.h>

namespace shale {

// Unicode's NFC.
void compose(Rewrite& text);

// Before a text, and again after each added token.
Rewriter prepend(std::string prefix);
Rewriter replace_matches(Regex pattern, std::string replacement);

// The four parts of BertNormalizer.
void clean_text(Rewrite& text);
void space_out_chinese(Rewrite& text);
void strip_accents(Rewrite& text);
void lowercase(Rewrite& text);

}  // namespace shale
