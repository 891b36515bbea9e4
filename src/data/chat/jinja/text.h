#pragma once

#include <shale/data/chat/jinja/value.h>

// Python's operations on text, and its ways of writing values.
namespace shale::jinja {

int64_t count_characters(Context& context, std::string_view text);
size_t offset_of_character(std::string_view text, int64_t index);
// In linear time.
size_t find(Context& context, std::string_view text, std::string_view part);
enum class Case : uint8_t { lower, upper, capital };
Value change_case(Context& context, std::string_view text, Case wanted);
// Without a separator, at runs of white space. A negative `most` is no limit.
Values& split(Context& context, std::string_view text, std::optional<std::string_view> separator, int64_t most);
Value join(Context& context, std::span<const Value> values, std::string_view separator);

// Python's str().
void print(Context& context, std::string& out, const Value& value);
Value to_string(Context& context, const Value& value);

// The arguments of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";
};
Value to_json(Context& context, const Value& value, const JsonStyle& style);

}  // namespace shale::jinja
