#include <nlohmann/json.hpp>

#include <shale/data/chat/jinja/template.h>
#include <shale/data/rows/conversation.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// Templates pass over roles that they do not know, so only these four may reach one.
const std::map<std::string, const char*> roles{
    {"system", "system"}, {"developer", "system"},  {"user", "user"},        {"human", "user"},
    {"tool", "tool"},     {"ipython", "tool"},      {"observation", "tool"}, {"assistant", "assistant"},
    {"gpt", "assistant"}, {"chatgpt", "assistant"}, {"model", "assistant"},  {"function_call", "assistant"}};

// Tables keep values of no fixed shape as JSON in a string.
Json unpacked(const Json& value, std::string_view name) {
  if (!value.is_string()) return value;
  const std::string& text = text_of(value, name);
  return text.empty() ? Json() : parse_json(text, name);
}

Json content_of(std::string_view role, const Json& given, PictureMarks marks) {
  // In a reply or a system prompt, the tag is only text.
  const bool plain = given.is_string() && (role == "assistant" || role == "system");
  return plain ? given : read_content(given, marks);
}

Json turn(const char* role, const Json& text, PictureMarks marks) {
  return {{"role", role}, {"content", content_of(role, text, marks)}};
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

// Takes {role, content} and ShareGPT's {from, value}. Other fields, such as tool_calls, are for the template.
Json read_turn(const Json& given, PictureMarks marks) {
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
    message["content"] = content_of(role->second, *content, marks);
  }
  return message;
}

void add_turns(const RowFields& fields, const std::string& field, const char* role_of_text, PictureMarks marks,
               Json& messages) {
  const Json& given = fields.get(field);
  if (given.is_string() && role_of_text != nullptr) return messages.push_back(turn(role_of_text, given, marks));
  const bool in_string = given.is_string() && strip(fields.get_text(field), Side::left).starts_with('[');
  const Json parsed = in_string ? unpacked(given, fields.name_of(field)) : Json();
  const Json& turns = in_string ? parsed : given;
  if (!turns.is_array()) throw InputError("{} must be a list of turns, not {}", fields.name_of(field), brief(turns));
  for (size_t at = 0; at < turns.size(); ++at) {
    try {
      messages.push_back(read_turn(turns[at], marks));
    } catch (const InputError& error) {
      throw InputError("{}[{}]: {}", fields.contains(field) ? fields.name_of(field) : "conversations", at,
                       error.what());
    }
  }
}

void add_alpaca_turns(const RowFields& fields, PictureMarks marks, Json& messages) {
  if (const Json* history = fields.find("history")) {
    for (const Json& pair : *history) {
      if (!pair.is_array() || pair.size() != 2) throw InputError("history must list [question, answer] pairs");
      messages.push_back(turn("user", text_of(pair[0], "a question of the history"), marks));
      messages.push_back(turn("assistant", text_of(pair[1], "an answer of the history"), marks));
    }
  }
  std::string request = fields.get_text("instruction");
  if (fields.find("input") != nullptr && !fields.get_text("input").empty())
    request += (request.empty() ? "" : "\n\n") + fields.get_text("input");
  messages.push_back(turn("user", request, marks));
  messages.push_back(turn("assistant", fields.get_text("output"), marks));
}

}  // namespace

size_t read_conversation(const RowFields& fields, Layout layout, PictureMarks marks, Json& messages) {
  messages = Json::array();
  size_t prompt_turns = 0;
  if (layout == Layout::alpaca) {
    add_alpaca_turns(fields, marks, messages);
  } else if (layout == Layout::completion) {
    add_turns(fields, "prompt", "user", marks, messages);
    prompt_turns = messages.size();
    add_turns(fields, "completion", "assistant", marks, messages);
  } else {
    add_turns(fields, "messages", nullptr, marks, messages);
  }
  if (messages.empty() || messages[0]["role"] == "system" || fields.find("system") == nullptr ||
      fields.get_text("system").empty()) {
    return prompt_turns;
  }
  messages.insert(messages.begin(), turn("system", fields.get_text("system"), marks));
  return prompt_turns + 1;
}

Json read_prompt(const RowFields& fields, PictureMarks marks) {
  Json messages = Json::array();
  if (fields.find("messages") != nullptr || fields.find("prompt") == nullptr) {
    read_conversation(fields, Layout::messages, marks, messages);
  } else {
    add_turns(fields, "prompt", "user", marks, messages);
  }
  return messages;
}

Json template_variables(const RowFields& fields) {
  const Json* given = fields.find("chat_template_kwargs");
  Json variables = given != nullptr ? unpacked(*given, "chat_template_kwargs") : Json();
  if (variables.is_null()) variables = Json::object();
  if (!variables.is_object()) throw InputError("chat_template_kwargs must be an object, not {}", brief(variables));
  const Json tools = fields.find("tools") != nullptr ? unpacked(fields.get("tools"), fields.name_of("tools")) : Json();
  if (!tools.is_null() && !tools.is_array())
    throw InputError("{} must be a list, not {}", fields.name_of("tools"), brief(tools));
  if (!tools.empty()) variables["tools"] = tools;
  return variables;
}

}  // namespace shale
