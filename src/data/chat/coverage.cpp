#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include <nlohmann/json.hpp>

#include <shale/data/chat/coverage.h>
#include <shale/data/chat/turns.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

constexpr size_t npos = std::string_view::npos;

// Names for one thing each. A row may have several of them, to suit several templates.
constexpr std::array reasoning_fields{"reasoning_content", "reasoning", "thinking"};
constexpr std::array call_fields{"function_call", "function_calls", "tool_calls"};

// After a dot or in quotes: a template that has a switch named thinking need not know a field of that name.
bool names_field(std::string_view source, std::string_view field) {
  for (size_t at = source.find(field, 1); at != npos; at = source.find(field, at + 1)) {
    const char before = source[at - 1];
    const char after = at + field.size() < source.size() ? source[at + field.size()] : ' ';
    if (before == '.' && std::isalnum(static_cast<uint8_t>(after)) == 0 && after != '_') return true;
    if ((before == '"' || before == '\'') && after == before) return true;
  }
  return false;
}

// Empty unless the field is a string.
std::string_view text_in(const Json& object, const char* field) {
  const auto found = object.find(field);
  if (found == object.end() || !found->is_string()) return {};
  return strip(found->get_ref<const std::string&>(), Side::both);
}

// Tools and calls come with OpenAI's wrapper, or without.
template <class Value>
Value& function_of(Value& item) {
  return item.contains("function") ? item["function"] : item;
}

Json turn(const char* role, const char* content = "text") { return {{"role", role}, {"content", content}}; }

// Mistral's templates demand an id of this length.
Json tool_use(const Json& arguments) {
  const Json call{{"id", "123456789"}, {"type", "function"}, {"function", {{"name", "f"}, {"arguments", arguments}}}};
  Json request = turn("assistant", "");
  request["tool_calls"] = Json::array({call});
  Json result = turn("tool", "0sample0");
  result.update({{"name", "f"}, {"tool_call_id", call["id"]}});
  return Json::array({turn("user"), request, result});
}

std::optional<std::string> attempt(const Coverage::Render& render, const Json& messages) {
  try {
    return render(messages);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// A template that refuses the sample loses nothing in silence.
bool lacks(const std::optional<std::string>& text, std::string_view sample) {
  return text && text->find(sample) == npos;
}

}  // namespace

Coverage::Coverage(std::string_view source, const jinja::Template& parsed, const Render& render)
    : name_(parsed.name()), knows_tools_(parsed.uses_variable("tools")) {
  for (const auto& fields : {reasoning_fields, call_fields}) {
    for (const char* field : fields) {
      if (names_field(source, field)) known_fields_.insert(field);
    }
  }

  Json messages = Json::array({turn("system", "0sample0"), turn("user")});
  drops_first_system_turn_ = lacks(attempt(render, messages), "0sample0");
  for (const Json& more : {turn("assistant"), turn("system", "1sample1"), turn("user")}) messages.push_back(more);
  const std::optional<std::string> two_systems = attempt(render, messages);
  drops_later_system_turns_ = lacks(two_systems, "0sample0") || lacks(two_systems, "1sample1");

  const std::optional<std::string> from_object = attempt(render, tool_use(Json{{"key", "1sample1"}}));
  const std::optional<std::string> from_string = attempt(render, tool_use(R"({"key": "1sample1"})"));
  drops_tool_turns_ = lacks(from_object ? from_object : from_string, "0sample0");
  // A template that expects a string may print the object as Python would.
  const bool shows_objects = lacks(from_object, "{'key'") && !lacks(from_object, "1sample1");
  needs_parsed_arguments_ = shows_objects && from_object != from_string;
}

void Coverage::refuse_what_was_lost(const Json& messages, const Json& row_variables, std::string_view text) const {
  // Some datasets also describe their tools in the system turn.
  if (!knows_tools_ && row_variables.contains("tools")) {
    for (const Json& tool : row_variables["tools"]) {
      const std::string_view name = text_in(function_of(tool), "name");
      if (name.empty() || text.find(name) == npos) refuse("\"tools\"");
    }
  }
  const bool has_later_system =
      std::any_of(messages.begin() + 1, messages.end(), [](const Json& each) { return role_of(each) == "system"; });
  const bool drops_system = has_later_system ? drops_later_system_turns_ : drops_first_system_turn_;
  for (const Json& message : messages) {
    const std::string_view role = role_of(message);
    if (role == "assistant") refuse_lost_fields(message, text);
    const bool at_risk = (role == "system" && drops_system) || (role == "tool" && drops_tool_turns_);
    if (!at_risk || text.find(text_in(message, "content")) != npos) continue;
    refuse(role == "system" && has_later_system ? "every system turn" : fmt::format("{} turns", role));
  }
}

void Coverage::refuse_lost_fields(const Json& reply, std::string_view text) const {
  for (const auto& fields : {reasoning_fields, call_fields}) {
    const char* lost = nullptr;
    bool shown = false;
    for (const char* field : fields) {
      const auto value = reply.find(field);
      if (value == reply.end()) continue;
      const std::string_view words = text_in(reply, field);
      if (value->is_structured() ? value->empty() : words.empty()) continue;
      lost = field;
      shown = shown || known_fields_.contains(field) || (!words.empty() && text.find(words) != npos);
    }
    if (lost != nullptr && !shown) refuse(fmt::format("\"{}\"", lost));
  }
}

void Coverage::refuse(std::string_view part) const {
  throw InputError(
      "{}: the template does not show {}; remove that or write it into the content, or set data.chat_template", name_,
      part);
}

bool has_arguments_in_strings(const Json& messages) {
  for (const Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (const Json& call : message["tool_calls"]) {
      const Json& function = function_of(call);
      if (function.contains("arguments") && function["arguments"].is_string()) return true;
    }
  }
  return false;
}

Json with_parsed_arguments(Json messages) {
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& function = function_of(call);
      if (!function.contains("arguments") || !function["arguments"].is_string()) continue;
      const std::string_view text = text_in(function, "arguments");
      function["arguments"] = text.empty() ? Json::object() : parse_json(text, "a tool call's arguments");
      if (!function["arguments"].is_object()) throw InputError("a tool call's arguments must be a JSON object");
    }
  }
  return messages;
}

}  // namespace shale
