#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <shale/data/row_encoder.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// Calls `take` with each line, or each item of an array, that is not blank; and with the number of its first line.
template <class Take>
void for_each_piece(const Chunk& chunk, Take take) {
  const bool items = chunk.place.kind == Chunk::Kind::json_items;
  const std::string_view text = chunk.text;
  int64_t line = chunk.place.first_line;
  for (size_t end = 0; end < text.size();) {
    const size_t start = text.find_first_not_of(std::string_view(" \t\n\0", 4), end);
    if (start == std::string_view::npos) return;
    line += std::ranges::count(text.substr(end, start - end), '\n');
    const std::string_view piece = text.substr(start, text.find(items ? Chunk::item_end : '\n', start) - start);
    take(piece, line);
    if (items) line += std::ranges::count(piece, '\n');
    end = start + piece.size();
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

// Takes away the target of each token whose mark is 0.
void apply_mask(const Json& mask, std::string_view name, Row& row) {
  if (!mask.is_array() || mask.size() != row.ids.size()) {
    throw InputError("{} must list a 0 or a 1 for each of the {} input_ids, but is {}", name, row.ids.size(),
                     brief(mask));
  }
  for (size_t at = 0; at < row.ids.size(); ++at) {
    const Json& mark = mask[at];
    if (mark == 1 || mark == true) continue;
    if (mark != 0 && mark != false) throw InputError("{}[{}] is {}; give 0 or 1", name, at, brief(mark));
    if (row.labels.empty()) row.labels = row.ids;
    row.labels[at] = no_target;
  }
}

}  // namespace

RowEncoder::RowEncoder(const DatasetOptions& options)
    : options_(&options),
      tokenizer_(std::async(std::launch::deferred, Tokenizer::load, options.model_folder)),
      chat_template_(std::async(std::launch::deferred, ChatTemplate::load, options.model_folder, options.chat)) {}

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

std::vector<Row> RowEncoder::encode_prompts(const Chunk& chunk) {
  if (chunk.place.kind == Chunk::Kind::document) {
    throw InputError(R"({}: give prompts as JSON rows, such as {{"messages": [...]}} or {{"prompt": "..."}})",
                     chunk.file);
  }
  std::vector<Row> prompts;
  for_each_piece(chunk, [&](std::string_view line, int64_t number) {
    const Json object = parse_json(line, chunk.file, number);
    prompts.push_back(on_line(chunk, number, [&] { return encode_prompt(object, columns()); }));
  });
  return prompts;
}

Row RowEncoder::encode_prompt(const Json& object, const Columns& names) {
  const RowFields fields(object, names);
  const Json* text = fields.find("prompt") != nullptr ? fields.find("prompt") : fields.find("text");
  Row row;
  if (fields.find("input_ids") != nullptr) {
    row.ids = read_tokens(fields.get("input_ids"), "input_ids");
  } else if (fields.find("messages") == nullptr && text != nullptr && text->is_string()) {
    if (!text->get_ref<const std::string&>().empty())
      row = encode_text(text->get_ref<const std::string&>(), true, false);
  } else {
    const Json messages = fields.read_prompt();
    if (!messages.empty())
      row = checked(
          encode_chat({chat_template_.get().render(messages, fields.template_variables(), true)}, text_encoder()));
  }
  if (row.ids.empty()) throw InputError("the prompt is empty");
  if (std::ssize(row.ids) >= options_->seq_len) {
    throw InputError("the prompt has {} tokens, which leave no room for an answer in the model's context of {}",
                     row.ids.size(), options_->seq_len);
  }
  return row;
}

void RowEncoder::encode_json_rows(const Chunk& chunk) {
  for_each_piece(chunk, [&](std::string_view line, int64_t number) {
    if (line == "{") {
      throw InputError(
          "{}:{}: give one whole JSON object a line, or one array of them; `jq -c .` converts indented rows, "
          "and `jq -c '.data[]'` those inside {{\"data\": [...]}}",
          chunk.file, number);
    }
    const Json object = parse_json(line, chunk.file, number);
    result_.rows.push_back(on_line(chunk, number, [&] { return encode_json_row(object); }));
  });
}

void RowEncoder::encode_document(const Chunk& chunk) {
  text_encoder();  // A fault of the tokenizer's files lies on no line of this one.
  const Chunk::Place& place = chunk.place;
  if (place.starts_file && place.ends_file && chunk.text.empty()) return result_.rows.push_back({});
  try {
    result_.rows.push_back(
        on_line(chunk, place.first_line, [&] { return encode_text(chunk.text, place.starts_file, place.ends_file); }));
  } catch (const InputError&) {
    // Tokens do not know their lines, so look for one that fails by itself.
    for_each_piece(chunk, [&](std::string_view line, int64_t number) {
      on_line(chunk, number, [&] { return encode_text(line, false, false); });
    });
    throw;
  }
}

Row RowEncoder::encode_json_row(const Json& object) {
  const RowFields fields(object, columns());
  for (int bit = 0; const auto& [field, column] : columns()) {
    result_.seen_columns |= uint64_t{object.contains(column)} << bit++;
  }
  const Layout layout = fields.layout();
  fields.refuse_unheeded_fields(layout);
  if (layout == Layout::ids) return encode_ids(fields);
  if (layout == Layout::text) return encode_text(fields.get_text("text"));
  if (layout == Layout::completion && fields.get("prompt").is_string() && fields.get("completion").is_string()) {
    return encode_completion(fields.get_text("prompt"), fields.get_text("completion"));
  }
  return encode_conversation(fields, layout);
}

Row RowEncoder::encode_conversation(const RowFields& fields, Layout layout) {
  Json messages;
  const size_t prompt_turns = fields.read_conversation(layout, messages);
  if (messages.empty()) return {};
  const RenderedChat chat =
      chat_template_.get().render_for_training(messages, fields.template_variables(), prompt_turns);
  return checked(encode_chat(chat, text_encoder(), &result_.dropped_bytes));
}

// As one text, so that a token may span the two.
Row RowEncoder::encode_completion(const std::string& prompt, const std::string& completion) {
  RenderedChat text{.text = prompt + completion};
  if (!completion.empty()) text.targets.emplace_back(prompt.size(), text.text.size());
  Row row = encode_chat(text, text_encoder(), &result_.dropped_bytes);
  const std::vector<int32_t>& prefix = text_encoder().tokenizer().prefix;
  row.ids.insert(row.ids.begin(), prefix.begin(), prefix.end());
  row.labels.insert(row.labels.begin(), prefix.size(), no_target);
  end_text(row.ids);
  row.labels.insert(row.labels.end(), row.ids.begin() + std::ssize(row.labels), row.ids.end());
  return checked(std::move(row));
}

Row RowEncoder::encode_ids(const RowFields& fields) const {
  Row row{.ids = read_tokens(fields.get("input_ids"), "input_ids")};
  const Json* labels = fields.find("labels");
  if (labels == nullptr) {
    for (const char* name : target_masks) {
      if (const Json* mask = fields.find(name)) apply_mask(*mask, name, row);
    }
    return row;
  }
  row.labels = read_tokens(*labels, "labels");
  if (row.labels.size() != row.ids.size()) {
    throw InputError("there are {} labels for {} input_ids; give one for each, unshifted, with {} for no target",
                     row.labels.size(), row.ids.size(), no_target);
  }
  if (row.labels == row.ids) row.labels.clear();
  return row;
}

std::vector<int32_t> RowEncoder::read_tokens(const Json& list, std::string_view key) const {
  if (!list.is_array()) throw InputError("{} must be a list of token ids, not {}", key, brief(list));
  const bool labels = key == "labels";
  std::vector<int32_t> tokens;
  tokens.reserve(list.size());
  for (const Json& token : list.get_ref<const Json::array_t&>()) {
    // Tables often write whole numbers as 7.0.
    const double number = token.is_number() ? token.get<double>() : NAN;
    if (number != std::floor(number)) {
      throw InputError("{}[{}] is {}; give a flat list of whole numbers", key, tokens.size(), brief(token));
    }
    const bool known = number >= 0 && number < static_cast<double>(options_->vocab_size);
    if (!known && !(labels && number == no_target)) {
      throw InputError("{}[{}] is {}, but the model's token ids run from 0 to {}; use the model's own tokenizer{}", key,
                       tokens.size(), brief(token), options_->vocab_size - 1, labels ? ", and -100 for no target" : "");
    }
    tokens.push_back(static_cast<int32_t>(number));
  }
  return tokens;
}

Row RowEncoder::encode_text(std::string_view text, bool starts, bool ends) {
  std::vector<int32_t> ids;
  if (starts) ids = text_encoder().tokenizer().prefix;
  result_.dropped_bytes +=
      text_encoder().encode(text, ids, starts ? TextPlace::starts_text : TextPlace::continues_text);
  if (ends) end_text(ids);
  return checked({.ids = std::move(ids)});
}

void RowEncoder::end_text(std::vector<int32_t>& ids) {
  const Tokenizer& tokenizer = text_encoder().tokenizer();
  if (!tokenizer.end_of_text) {
    throw InputError("the model names no token to end a text with; set eos_token in its tokenizer_config.json");
  }
  ids.insert(ids.end(), tokenizer.suffix.begin(), tokenizer.suffix.end());
  if (ids.empty() || ids.back() != *tokenizer.end_of_text) ids.push_back(*tokenizer.end_of_text);
}

Row RowEncoder::checked(Row row) const {
  for (const int32_t id : row.ids) {
    if (id < options_->vocab_size) continue;
    throw InputError(
        "the tokenizer gives token {}, but the model's token ids run from 0 to {}; use the model's own "
        "tokenizer.json",
        id, options_->vocab_size - 1);
  }
  return row;
}

}  // namespace shale
