#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <shale/data/chat/jinja/template.h>
#include <shale/data/chat/jinja/text.h>
#include <shale/data/layouts.h>
#include <shale/data/row.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// Besides row_fields, which may have other names.
constexpr std::array fixed_fields{"conversations",  "history",     "chat_template_kwargs",
                                  "attention_mask", "seq_lengths", "next_label"};
constexpr std::array media_fields{"image", "images", "video", "videos", "audio", "audios"};
// In preference data, false marks a reply that is to be avoided.
constexpr std::array verdict_fields{"label", "kto_tag"};

// A layout, the field that marks it, and another of its own. Of several in one row, the first here wins.
struct Mark {
  Layout layout;
  const char* field;
  const char* companion;
};
constexpr std::array marks{Mark{Layout::ids, "input_ids", "labels"}, Mark{Layout::messages, "messages", ""},
                           Mark{Layout::completion, "completion", "prompt"},
                           Mark{Layout::alpaca, "output", "instruction"}, Mark{Layout::text, "text", ""}};

// Templates pass over roles that they do not know, so only these four may reach one.
const std::map<std::string, const char*> roles{
    {"system", "system"}, {"developer", "system"},  {"user", "user"},        {"human", "user"},
    {"tool", "tool"},     {"ipython", "tool"},      {"observation", "tool"}, {"assistant", "assistant"},
    {"gpt", "assistant"}, {"chatgpt", "assistant"}, {"model", "assistant"},  {"function_call", "assistant"}};

// Tables write null for a field that a row lacks, and pandas writes NaN.
bool is_missing(const Json& value) {
  return value.is_null() || (value.is_number_float() && std::isnan(value.get<double>()));
}

bool is_empty(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

const Json* member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() || is_missing(*found) ? nullptr : &*found;
}

const std::string& text_of(const Json& value, std::string_view name) {
  if (!value.is_string()) throw InputError("{} must be a string, not {}", name, brief(value));
  return value.get_ref<const std::string&>();
}

// Tables keep values of no fixed shape as JSON in a string.
Json unpacked(const Json& value, std::string_view name) {
  if (!value.is_string()) return value;
  const std::string& text = text_of(value, name);
  return text.empty() ? Json() : parse_json(text, name);
}

Json turn(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

std::string_view type_of(const Json& part) {
  const Json* type = member(part, "type");
  return type != nullptr && type->is_string() ? type->get_ref<const std::string&>() : std::string_view();
}

bool is_text_part(const Json& part) {
  const std::string_view type = type_of(part);
  return member(part, "text") != nullptr &&
         (type == "text" || type == "input_text" || type == "output_text" || part.size() == 1);
}

// As "image", "image_url" and "input_audio" are.
bool is_media_part(const Json& part) {
  return std::ranges::any_of(media_fields,
                             [&](const char* medium) { return type_of(part).find(medium) != std::string_view::npos; });
}

// Whether a tool's result is a JSON value in its own right, and neither a text nor a list of parts.
bool is_data(const Json& result) {
  if (!result.is_array()) return !result.is_string();
  return result.empty() || !(std::all_of(result.begin(), result.end(), is_text_part) ||
                             std::any_of(result.begin(), result.end(), is_media_part));
}

// With the spacing that models know from their templates.
std::string as_json_text(const Json& value) {
  static const jinja::Template writer("{{ value | tojson }}", "the tool's result");
  return writer.render(Json{{"value", value}});
}

Json tool_calls_of(const Json& given) {
  Json calls = unpacked(given, "tool_calls");
  if (!calls.empty() && !calls.is_array()) throw InputError("tool_calls must be a list, not {}", brief(calls));
  return calls;
}

void refuse_masked_reply(const Json& reply) {
  for (const char* key : {"weight", "train", "training", "loss"}) {
    const Json* value = member(reply, key);
    if (value == nullptr) continue;
    const bool masked = key == std::string_view("weight") ? *value != 1 : *value == false || *value == 0;
    if (masked) {
      throw InputError(R"(a turn's "{}" is not supported; put turns that are not to be learned in a "prompt")", key);
    }
  }
}

std::string content_of(const Json& content) {
  if (!content.is_array()) return text_of(content, "the content");
  std::string text;
  for (const Json& part : content) {
    if (!is_text_part(part)) throw InputError("only text is supported as content, not {}", brief(part));
    text += text_of(part["text"], "the text");
  }
  return text;
}

// Takes {role, content} and ShareGPT's {from, value}. Other fields, such as tool_calls, are for the template.
Json read_turn(const Json& given) {
  const bool share_gpt = member(given, "role") == nullptr && member(given, "from") != nullptr;
  const std::string role_key = share_gpt ? "from" : "role";
  const std::string content_key = share_gpt ? "value" : "content";
  const Json* speaker = member(given, role_key);
  if (speaker == nullptr) throw InputError(R"(a turn needs "role" and "content", but is {})", brief(given));
  const auto role = roles.find(text_of(*speaker, role_key));
  if (role == roles.end()) {
    throw InputError("the role {} is not known; use system, user, assistant or tool", brief(*speaker));
  }
  if (role->second == std::string_view("assistant")) refuse_masked_reply(given);

  Json::object_t message{{"role", role->second}, {"content", nullptr}};
  for (const auto& [key, value] : given.get_ref<const Json::object_t&>()) {
    if (is_missing(value) || key == role_key || key == content_key || key == "content") continue;
    if (key != "tool_calls") {
      message.emplace_back(key, value);
    } else if (Json calls = tool_calls_of(value); !calls.empty()) {
      message.emplace_back(key, std::move(calls));
    }
  }
  const Json* content = member(given, content_key);
  if (content == nullptr) {
    if (message.count("tool_calls") > 0) return message;
    if (message.count("function_call") > 0) {
      throw InputError(R"(a turn's "function_call" is not supported; give it as "tool_calls": [{{"function": ...}}])");
    }
    throw InputError("the turn has no \"{}\"", content_key);
  }
  if (role->first == "function_call") {
    const Json calls = unpacked(*content, "the function call");
    for (const Json& call : calls.is_array() ? calls : Json::array({calls})) {
      message["tool_calls"].push_back({{"type", "function"}, {"function", call}});
    }
    message["content"] = "";
  } else if (role->second == std::string_view("tool") && is_data(*content)) {
    message["content"] = as_json_text(*content);
  } else {
    message["content"] = content_of(*content);
  }
  return message;
}

}  // namespace

std::string brief(const Json& value) {
  // dump() would call NaN null.
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.dump(-1, ' ', true).substr(0, 40);
}

std::vector<std::string> columns_to_read(const Columns& columns) {
  std::vector<std::string> names(fixed_fields.begin(), fixed_fields.end());
  names.insert(names.end(), target_masks.begin(), target_masks.end());
  names.insert(names.end(), media_fields.begin(), media_fields.end());
  names.insert(names.end(), verdict_fields.begin(), verdict_fields.end());
  for (const std::string_view field : row_fields) {
    const auto mapped = columns.find(std::string(field));
    names.emplace_back(mapped == columns.end() ? field : mapped->second);
  }
  return names;
}

RowFields::RowFields(const Json& object, const Columns& columns) : object_(object), columns_(columns) {
  if (!object.is_object()) throw InputError("a row must be a JSON object, not {}", brief(object));
  for (const char* field : media_fields) {
    if (const Json* media = find(field); media != nullptr && !is_empty(*media)) {
      throw InputError("rows with \"{}\" are not supported; remove the field to train on the text alone", field);
    }
  }
  const Json* mask = find("attention_mask");
  if (mask != nullptr &&
      !std::all_of(mask->begin(), mask->end(), [](const Json& on) { return on == 1 || on == true; })) {
    throw InputError("attention_mask marks padding; save the rows without padding, which is never needed");
  }
  if (const Json* lengths = find("seq_lengths"); lengths != nullptr && lengths->size() > 1) {
    throw InputError("seq_lengths marks a row that is already packed; give one document a row, and set data.pack");
  }
  if (const Json* next = find("next_label"); next != nullptr && *next != no_target) {
    throw InputError("next_label marks a row that is already packed; give one document a row, and set data.pack");
  }
}

const std::string& RowFields::name_of(const std::string& field) const {
  const auto mapped = columns_.find(field);
  return mapped == columns_.end() ? field : mapped->second;
}

const Json* RowFields::find(const std::string& field) const {
  if (columns_.contains(field)) return member(object_, name_of(field));
  // A column that was given to another field is not also this one.
  if (std::ranges::any_of(columns_, [&](const auto& mapped) { return mapped.second == field; })) return nullptr;
  const Json* value = member(object_, field);
  return value == nullptr && field == "messages" ? find("conversations") : value;
}

const Json& RowFields::get(const std::string& field) const {
  const Json* value = find(field);
  if (value == nullptr) throw InputError("the row needs {:?}, but has {}", name_of(field), present_fields());
  return *value;
}

const std::string& RowFields::get_text(const std::string& field) const { return text_of(get(field), name_of(field)); }

std::string RowFields::present_fields() const {
  std::string fields;
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    fields += fmt::format("{}{:?}{}", fields.empty() ? "" : ", ", key, is_missing(value) ? " (null)" : "");
  }
  return fields.empty() ? "no field" : fmt::format("{:.200}", fields);
}

bool RowFields::is_null(const std::string& field) const {
  const auto found = object_.find(name_of(field));
  return found != object_.end() && is_missing(*found);
}

Layout RowFields::layout() const {
  const auto is_mapped = [&](const Mark& mark) {
    return columns_.contains(mark.field) || columns_.contains(mark.companion);
  };
  // A layout that data.columns speaks of comes before the others, which remain for files that are mixed with it.
  for (const bool mapped : {true, false}) {
    for (const Mark& mark : marks) {
      if (is_mapped(mark) != mapped) continue;
      // A pair that has lost one half must not pass for a row of a later layout.
      if (mark.layout == Layout::completion || mark.layout == Layout::alpaca) {
        if (is_null(mark.field) && find(mark.companion) != nullptr) get(mark.field);
        if (is_null(mark.companion) && find(mark.field) != nullptr) get(mark.companion);
      }
      if (mark.layout == Layout::alpaca && !mapped && find("instruction") == nullptr) continue;
      if (find(mark.field) != nullptr) return mark.layout;
      // Half of a mapped layout is a fault of this row, and no sign of another kind of file.
      if (mapped && (object_.contains(name_of(mark.field)) || find(mark.companion) != nullptr)) get(mark.field);
    }
  }
  if (const Json* rows = find("data");
      rows != nullptr && rows->is_array() && !rows->empty() && rows->front().is_object()) {
    throw InputError(
        R"(if "data" holds the rows, take them out with `jq -c '.data[]'`; if turns, name it in data.columns)");
  }
  throw InputError(
      "a row needs {:?}, {:?}, {:?} and {:?}, {:?} and {:?}, or {:?}; this one has {}. data.columns can give their "
      "names",
      name_of("text"), name_of("messages"), name_of("prompt"), name_of("completion"), name_of("instruction"),
      name_of("output"), name_of("input_ids"), present_fields());
}

void RowFields::refuse_unheeded_fields(Layout layout) const {
  if (layout == Layout::ids || layout == Layout::text) return;
  for (const char* field : verdict_fields) {
    if (const Json* verdict = find(field); verdict != nullptr && *verdict == false) {
      throw InputError(R"("{}": false marks a reply that is not to be learned; remove such rows, or the field)", field);
    }
  }
  if (layout != Layout::completion || !get("prompt").is_string() || !get("completion").is_string()) return;
  for (const char* field : {"system", "tools"}) {
    if (const Json* value = find(field); value == nullptr || is_empty(*value) || *value == "[]") continue;
    throw InputError(
        "{:?} needs a chat template, which a prompt and a completion that are strings do not use; to train on them as "
        "a chat, name them as instruction and output in data.columns",
        name_of(field));
  }
}

void RowFields::add_turns(const std::string& field, const char* role_of_text, Json& messages) const {
  const Json& given = get(field);
  if (given.is_string() && role_of_text != nullptr) return messages.push_back(turn(role_of_text, get_text(field)));
  const bool in_string = given.is_string() && jinja::strip(get_text(field), jinja::Side::left).starts_with('[');
  const Json parsed = in_string ? unpacked(given, name_of(field)) : Json();
  const Json& turns = in_string ? parsed : given;
  if (!turns.is_array()) throw InputError("{} must be a list of turns, not {}", name_of(field), brief(turns));
  for (size_t at = 0; at < turns.size(); ++at) {
    try {
      messages.push_back(read_turn(turns[at]));
    } catch (const InputError& error) {
      throw InputError("{}[{}]: {}", object_.contains(name_of(field)) ? name_of(field) : "conversations", at,
                       error.what());
    }
  }
}

void RowFields::add_alpaca_turns(Json& messages) const {
  if (const Json* history = find("history")) {
    for (const Json& pair : *history) {
      if (!pair.is_array() || pair.size() != 2) throw InputError("history must list [question, answer] pairs");
      messages.push_back(turn("user", text_of(pair[0], "a question of the history")));
      messages.push_back(turn("assistant", text_of(pair[1], "an answer of the history")));
    }
  }
  std::string request = get_text("instruction");
  if (find("input") != nullptr && !get_text("input").empty())
    request += (request.empty() ? "" : "\n\n") + get_text("input");
  messages.push_back(turn("user", request));
  messages.push_back(turn("assistant", get_text("output")));
}

size_t RowFields::read_conversation(Layout layout, Json& messages) const {
  messages = Json::array();
  size_t prompt_turns = 0;
  if (layout == Layout::alpaca) {
    add_alpaca_turns(messages);
  } else if (layout == Layout::completion) {
    add_turns("prompt", "user", messages);
    prompt_turns = messages.size();
    add_turns("completion", "assistant", messages);
  } else {
    add_turns("messages", nullptr, messages);
  }
  if (messages.empty() || messages[0]["role"] == "system" || find("system") == nullptr || get_text("system").empty()) {
    return prompt_turns;
  }
  messages.insert(messages.begin(), turn("system", get_text("system")));
  return prompt_turns + 1;
}

Json RowFields::read_prompt() const {
  Json messages = Json::array();
  if (find("messages") != nullptr || find("prompt") == nullptr) {
    read_conversation(Layout::messages, messages);
  } else {
    add_turns("prompt", "user", messages);
  }
  return messages;
}

Json RowFields::template_variables() const {
  const Json* given = find("chat_template_kwargs");
  Json variables = given != nullptr ? unpacked(*given, "chat_template_kwargs") : Json();
  if (variables.is_null()) variables = Json::object();
  if (!variables.is_object()) throw InputError("chat_template_kwargs must be an object, not {}", brief(variables));
  const Json tools = find("tools") != nullptr ? unpacked(get("tools"), name_of("tools")) : Json();
  if (!tools.is_null() && !tools.is_array())
    throw InputError("{} must be a list, not {}", name_of("tools"), brief(tools));
  if (!tools.empty()) variables["tools"] = tools;
  return variables;
}

}  // namespace shale
