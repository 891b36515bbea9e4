#include <nlohmann/json.hpp>

#include <shale/data/chat/jinja/limits.h>
#include <shale/data/chat/sources.h>
#include <shale/io/file.h>
#include <shale/io/text.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

Json read_settings(const fs::path& file) {
  Json settings = fs::exists(file) ? read_json(file) : Json::object();
  if (!settings.is_object()) throw InputError("{}: it must hold a JSON object", file.native());
  return settings;
}

TemplateSource read_template(const fs::path& file) {
  std::string text = read_file(file, jinja::max_template_bytes);
  refuse_lfs_pointer(file, text);
  remove_byte_order_mark(text);
  return {file, std::move(text)};
}

TemplateSources templates_in_settings(const fs::path& file) {
  const Json value = read_settings(file).value("chat_template", Json());
  const std::string where = file.native() + ": chat_template";
  if (value.is_string()) return {{"default", {where, value}}};
  TemplateSources sources;
  for (const Json& entry : value) {
    const auto has = [&](const char* key) { return entry.contains(key) && entry[key].is_string(); };
    if (!has("name") || !has("template")) {
      throw InputError(R"({} must be a string, or a list of objects with "name" and "template")", where);
    }
    const std::string name = entry["name"];
    sources[name] = {fmt::format("{} '{}'", where, name), entry["template"]};
  }
  return sources;
}

TemplateSources templates_of_model(const fs::path& folder) {
  TemplateSources sources;
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) sources["default"] = read_template(file);
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(more)) {
      const fs::path& file = entry.path();
      if (file.extension() == ".jinja") sources[file.stem()] = read_template(file);
    }
  }
  for (const char* file : {"chat_template.json", "tokenizer_config.json"}) {
    if (sources.empty()) sources = templates_in_settings(folder / file);
  }
  return sources;
}

TemplateSources for_rows(TemplateSources sources) {
  std::erase_if(sources, [](const auto& each) { return each.first != "default" && each.first != "tool_use"; });
  return sources;
}

}  // namespace

TemplateSources find_chat_templates(const fs::path& model_folder, const std::string& name_or_file) {
  TemplateSources sources = templates_of_model(model_folder);
  std::string names;
  for (const auto& [name, source] : sources) names += (names.empty() ? "" : ", ") + name;
  const std::string remedy =
      "set data.chat_template to a Jinja file" + (names.empty() ? "" : " or to one of the model's templates: " + names);
  if (name_or_file.empty()) {
    if (!sources.contains("default")) {
      throw InputError("{}: the model has no {}chat template; {}", model_folder.native(),
                       sources.empty() ? "" : "default ", remedy);
    }
    return for_rows(std::move(sources));
  }
  if (sources.contains(name_or_file)) return {{"default", sources[name_or_file]}};
  std::error_code too_long;
  if (!fs::is_regular_file(name_or_file, too_long)) {
    throw InputError("there is no chat template '{:.200}'; {}", name_or_file, remedy);
  }
  if (const fs::path extension = fs::path(name_or_file).extension(); extension == ".json" || extension == ".JSON") {
    sources = templates_in_settings(name_or_file);
    if (!sources.contains("default")) {
      throw InputError("{}: there is no default \"chat_template\" in it; {}", name_or_file, remedy);
    }
    return for_rows(std::move(sources));
  }
  return {{"default", read_template(name_or_file)}};
}

bool has_chat_template(const fs::path& model_folder) { return !templates_of_model(model_folder).empty(); }

Json read_special_tokens(const fs::path& model_folder) {
  Json settings = read_settings(model_folder / "tokenizer_config.json");
  // Only folders from before that key was written are read the old way.
  if (!settings.contains("added_tokens_decoder")) {
    settings.update(read_settings(model_folder / "special_tokens_map.json"));
  }
  Json tokens = Json::object();
  const auto add = [&](const std::string& name, const Json& value) {
    const Json& content = value.contains("content") ? value["content"] : value;
    if (content.is_string()) tokens[name] = content;
  };
  for (const auto& [key, value] : settings.items()) {
    if (key.ends_with("_token")) add(key, value);
    if ((key != "extra_special_tokens" && key != "model_specific_special_tokens") || !value.is_object()) continue;
    for (const auto& [name, token] : value.items()) add(name, token);
  }
  return tokens;
}

}  // namespace shale
