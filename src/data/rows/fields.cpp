#include <algorithm>
#include <cmath>
#include <set>

#include <nlohmann/json.hpp>

#include <shale/data/row.h>
#include <shale/data/rows/fields.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/io/text.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// Besides row_fields, which may have other names.
constexpr std::array fixed_fields{"conversations",  "image",       "history",   "chat_template_kwargs",
                                  "attention_mask", "seq_lengths", "next_label"};
constexpr std::array refused_media{"video", "videos", "audio", "audios"};

}  // namespace

const std::string& column_of(const std::string& field, const Columns& columns) {
  const auto mapped = columns.find(field);
  return mapped == columns.end() ? field : mapped->second;
}

std::vector<std::string> columns_to_read(const Columns& columns) {
  std::set<std::string> names;
  const auto add = [&](const auto& fields) {
    for (const std::string_view field : fields) names.insert(column_of(std::string(field), columns));
  };
  add(row_fields);
  add(fixed_fields);
  add(target_masks);
  add(refused_media);
  add(verdict_fields);
  std::ranges::for_each(pair_fields, add);
  return {names.begin(), names.end()};
}

std::string brief(const Json& value) {
  // dump() would call NaN null.
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.dump(-1, ' ', true).substr(0, 40);
}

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

std::optional<bool> truth_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  const std::string word = value.is_string() ? folded(value.get_ref<const std::string&>()) : "";
  return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
}

std::string folded(std::string_view text) { return ascii_lowercase(strip(text, Side::both)); }

RowFields::RowFields(const Json& object, const Columns& columns) : object_(object), columns_(columns) {
  if (!object.is_object()) throw InputError("a row must be a JSON object, not {}", brief(object));
  for (const char* field : refused_media) {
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

const Json* RowFields::find(const std::string& field) const {
  if (columns_.contains(field)) return member(object_, name_of(field));
  // A column that was given to another field is not also this one.
  if (std::ranges::any_of(columns_, [&](const auto& mapped) { return mapped.second == field; })) return nullptr;
  const Json* value = member(object_, field);
  if (value == nullptr && field == "messages") return find("conversations");
  return value == nullptr && field == "images" ? find("image") : value;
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

bool RowFields::contains(const std::string& field) const { return object_.contains(name_of(field)); }

bool RowFields::is_null(const std::string& field) const {
  const auto found = object_.find(name_of(field));
  return found != object_.end() && is_missing(*found);
}

}  // namespace shale
