#pragma once

#include <shale/data/layouts.h>
#include <shale/data/rows/content.h>

// A row's turns, as chat templates take them.
namespace shale {

// Returns how many of the messages are only a prompt.
size_t read_conversation(const RowFields& fields, Layout layout, PictureMarks marks, Json& messages);
// The turns that a model is to answer.
Json read_prompt(const RowFields& fields, PictureMarks marks);
// An object with the row's tools and chat_template_kwargs.
Json template_variables(const RowFields& fields);

}  // namespace shale
