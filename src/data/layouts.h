#pragma once

#include <shale/data/rows/fields.h>

// What kind of row a JSON object is, for a model that predicts the next token.
namespace shale {

enum class Layout : uint8_t { ids, messages, completion, alpaca, text };

Layout layout_of(const RowFields& fields);
// Refuses a row that would teach something else than it says, in that layout.
void refuse_unheeded_fields(const RowFields& fields, Layout layout);

}  // namespace shale
