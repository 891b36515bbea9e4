#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <shale/io/json.h>

// What transformers reads from a model's folder to render chats.
namespace shale {

struct TemplateSource {
  // For messages.
  std::string where;
  std::string text;
};
// By name. A template without one is "default".
using TemplateSources = std::map<std::string, TemplateSource>;

// The templates that rows are rendered with: "default", and perhaps "tool_use" for rows that have tools.
TemplateSources find_chat_templates(const std::filesystem::path& model_folder, const std::string& name_or_file);

bool has_chat_template(const std::filesystem::path& model_folder);

// An object of bos_token, eos_token and the like.
Json read_special_tokens(const std::filesystem::path& model_folder);

}  // namespace shale
