#pragma once

#include <shale/data/chat/jinja/value.h>

// Python's operations on text, and its ways of writing values.
namespace shale::jinja {

int64_t count_characters(Context& context, std::string_view text);
size_t offset_of_character(std::string_view text, int64_t index);
// In linear time.
size_t find(Context& context, std::string_view text, std::string_view part);
void append_character(std::string& out, int32_t code);

bool is_python_space(int32_t code);
enum class Side : uint8_t { left, right, both };
// Removes white space, or else the given characters.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters = {});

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
