#pragma once

#include <functional>
#include <set>
#include <string>

#include <shale/data/chat/jinja/template.h>

// Templates pass over what they do not know in silence. This finds out which parts of a conversation one can show.
namespace shale {

class Coverage {
 public:
  using Render = std::function<std::string(const Json& messages)>;
  // Learns from the template's source, and by rendering sample conversations.
  Coverage(std::string_view source, const jinja::Template& parsed, const Render& render);

  // Whether tool calls come out right only if their arguments are objects, and not JSON in a string.
  bool needs_parsed_arguments() const { return needs_parsed_arguments_; }

  // Refuses a part that the template cannot show, unless `text` has it all the same. What a template leaves out by
  // choice, such as the reasoning of earlier turns, passes.
  void refuse_what_was_lost(const Json& messages, const Json& row_variables, std::string_view text) const;

 private:
  void refuse_lost_fields(const Json& reply, std::string_view text) const;
  [[noreturn]] void refuse(std::string_view part) const;

  std::string name_;
  std::set<std::string_view> known_fields_;
  bool knows_tools_;
  bool drops_first_system_turn_;
  bool drops_later_system_turns_;
  bool drops_tool_turns_;
  bool needs_parsed_arguments_;
};

bool has_arguments_in_strings(const Json& messages);
// The messages, with each such string made the object that it holds.
Json with_parsed_arguments(Json messages);

}  // namespace shale
