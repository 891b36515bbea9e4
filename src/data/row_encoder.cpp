#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <shale/data/row_encoder.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// Calls `take` with each line that is not blank, and its number.
template <class Take>
void for_each_line(const Chunk& chunk, Take take) {
  std::string_view rest = chunk.text;
  for (int64_t number = chunk.place.first_line; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t") != std::string_view::npos) take(line, number);
  }
}

// Says in any fault of `work` where it lies.
template <class Work>
Row on_line(const Chunk& chunk, int64_t number, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError("{}:{}: {}", chunk.file, number, error.what());
  }
}

// Tables write null for a field that a row lacks.
const Json* find_field(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

// Fields that change what a row means, and so may not be passed over as other columns are.
void refuse_unsupported(const Json& object) {
  if (const Json* images = find_field(object, "images"); images != nullptr && !images->empty()) {
    throw InputError("rows with \"images\" are not supported; remove the field to train on the text alone");
  }
  const Json* mask = find_field(object, "attention_mask");
  if (mask != nullptr &&
      !std::all_of(mask->begin(), mask->end(), [](const Json& on) { return on == 1 || on == true; })) {
    throw InputError("attention_mask marks padding; save the rows without padding, which is never needed");
  }
}

}  // namespace

Encoder& RowEncoder::text_encoder() {
  if (!encoder_) encoder_.emplace(tokenizer_.get());
  return *encoder_;
}

EncodedChunk RowEncoder::encode(const Chunk& chunk) {
  result_ = {};
  if (chunk.place.kind == Chunk::Kind::document) {
    encode_document(chunk);
  } else {
    encode_json_rows(chunk);
  }
  return std::move(result_);
}

void RowEncoder::encode_json_rows(const Chunk& chunk) {
  for_each_line(chunk, [&](std::string_view line, int64_t number) {
    const std::string_view start = line.substr(line.find_first_not_of(" \t"));
    if (start.starts_with('[') || start == "{") {
      throw InputError(
          "{}:{}: each line must be one whole JSON object; `jq -c '.[]'` converts an array of rows, and "
          "`jq -c .` indented ones",
          chunk.file, number);
    }
    const Json object = parse_json(line, chunk.file, number);
    result_.rows.push_back(on_line(chunk, number, [&] { return encode_json_row(object); }));
  });
}

void RowEncoder::encode_document(const Chunk& chunk) {
  text_encoder();  // A fault of the tokenizer's files lies on no line of this one.
  const Chunk::Place& place = chunk.place;
  try {
    result_.rows.push_back(
        on_line(chunk, place.first_line, [&] { return encode_text(chunk.text, place.starts_file, place.ends_file); }));
  } catch (const InputError&) {
    // Tokens do not know their lines, so look for one that fails by itself.
    for_each_line(chunk, [&](std::string_view line, int64_t number) {
      on_line(chunk, number, [&] { return encode_text(line, false, false); });
    });
    throw;
  }
}

Row RowEncoder::encode_json_row(const Json& object) {
  if (!object.is_object()) throw InputError("a row must be a JSON object, not {:.40}", object.dump());
  refuse_unsupported(object);
  if (find_field(object, "input_ids") != nullptr) return encode_ids(object);
  for (const char* key : {"messages", "completion"}) {
    if (find_field(object, key) == nullptr) continue;
    throw InputError(R"(rows with "{}" are not supported; render them as "text", or as "input_ids" and "labels")", key);
  }
  if (const Json* text = find_field(object, "text")) {
    if (!text->is_string()) throw InputError("text must be a string, not {:.40}", text->dump());
    return encode_text(text->get_ref<const std::string&>());
  }
  std::string fields;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    fields += fmt::format("{}\"{}\"{}", fields.empty() ? "" : ", ", key, value.is_null() ? " (null)" : "");
  }
  throw InputError(R"(a row needs "text" or "input_ids"; this one has {:.200})", fields.empty() ? "no field" : fields);
}

Row RowEncoder::encode_ids(const Json& object) const {
  Row row{.ids = read_tokens(object.at("input_ids"), "input_ids")};
  const Json* labels = find_field(object, "labels");
  if (labels == nullptr) return row;
  row.labels = read_tokens(*labels, "labels");
  if (row.labels.size() != row.ids.size()) {
    throw InputError("there are {} labels for {} input_ids; give one for each, unshifted, with {} for no target",
                     row.labels.size(), row.ids.size(), no_target);
  }
  if (row.labels == row.ids) row.labels.clear();
  return row;
}

std::vector<int32_t> RowEncoder::read_tokens(const Json& list, std::string_view key) const {
  if (!list.is_array()) throw InputError("{} must be a list of token ids, not {:.40}", key, list.dump());
  const bool labels = key == "labels";
  std::vector<int32_t> tokens;
  tokens.reserve(list.size());
  for (const Json& token : list.get_ref<const Json::array_t&>()) {
    // Tables often write whole numbers as 7.0.
    const double number = token.is_number() ? token.get<double>() : NAN;
    if (number != std::floor(number)) {
      throw InputError("{}[{}] is {:.40}; give a flat list of whole numbers", key, tokens.size(), token.dump());
    }
    const bool known = number >= 0 && number < static_cast<double>(vocab_size_);
    if (!known && !(labels && number == no_target)) {
      throw InputError("{}[{}] is {:.40}, but the model's token ids run from 0 to {}; use the model's own tokenizer{}",
                       key, tokens.size(), token.dump(), vocab_size_ - 1, labels ? ", and -100 for no target" : "");
    }
    tokens.push_back(static_cast<int32_t>(number));
  }
  return tokens;
}

Row RowEncoder::encode_text(std::string_view text, bool starts, bool ends) {
  const Tokenizer& tokenizer = text_encoder().tokenizer();
  if (!tokenizer.end_of_text) {
    throw InputError("the model names no token to end a text with; set eos_token in its tokenizer_config.json");
  }
  std::vector<int32_t> ids;
  if (starts) ids = tokenizer.prefix;
  result_.dropped_bytes +=
      text_encoder().encode(text, ids, starts ? TextPlace::starts_text : TextPlace::continues_text);
  if (ends) {
    ids.insert(ids.end(), tokenizer.suffix.begin(), tokenizer.suffix.end());
    if (ids.empty() || ids.back() != *tokenizer.end_of_text) ids.push_back(*tokenizer.end_of_text);
  }
  for (const int32_t id : ids) {
    if (id < vocab_size_) continue;
    throw InputError(
        "the tokenizer gives token {}, but the model's token ids run from 0 to {}; use the model's own "
        "tokenizer.json",
        id, vocab_size_ - 1);
  }
  return {.ids = std::move(ids)};
}

}  // namespace shale
