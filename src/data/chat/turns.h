#pragma once

#include <functional>

#include <shale/data/chat/chat_template.h>
#include <shale/data/chat/jinja/template.h>

// Where the assistant's turns are in a rendered conversation. The interpreter tells which bytes were written for which
// message, so nothing is searched for in a row's text, and that text cannot mislead.
namespace shale {

// How a template writes turns, as learned by rendering a sample conversation.
struct TurnStyle {
  using Render = std::function<jinja::Rendering(const Json& messages, bool add_generation_prompt)>;
  static TurnStyle learn(const Render& render, std::string_view eos_token);

  // Whether it shows content that is a string, and content that is a list of parts.
  bool shows_strings = false;
  bool shows_parts = false;
  // Whether only white space follows the last reply.
  bool open_ended = false;
  // What an assistant's turn may start with that the model is given and does not write, longest first.
  std::vector<std::string> headers;
  // If not empty, why the turns cannot be found without generation blocks.
  std::string obstacle;
};

// The messages, with each content that is a string made a list of one text part.
Json with_text_parts(Json messages);

std::string_view role_of(const Json& message);

RenderedChat mark_targets(jinja::Rendering rendering, const jinja::Template& source, const TurnStyle& style,
                          const Json& messages, size_t first_target_message);

}  // namespace shale
