// Reads a Tokenizer from a model's folder. A new kind of component is one more row in its stage's table.
#include <limits>
#include <map>

#include <nlohmann/json.hpp>

#include <shale/data/tokenizer/bpe.h>
#include <shale/data/tokenizer/tokenizer.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/io/json.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

// Each pre-tokenizer nests a call.
constexpr size_t max_pre_tokenizers = 64;

// Null if the key is absent.
const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

int32_t id_of(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() <= std::numeric_limits<int32_t>::max()) return value;
  throw InputError("{:.80} is not a token id", value.dump());
}

template <class Value>
const Value& choose(const std::map<std::string, Value>& table, const std::string& name) {
  if (const auto found = table.find(name); found != table.end()) return found->second;
  std::string known;
  for (const auto& row : table) known += (known.empty() ? "" : ", ") + row.first;
  throw InputError("{:.80} is not supported (only {})", name, known);
}

using Components = std::map<std::string, void (*)(const Json&, Tokenizer&)>;

// `list` is the key under which a Sequence holds its members.
void add_components(const Json& component, const char* list, const Components& table, Tokenizer& tokenizer) {
  if (component.is_null()) return;
  const std::string& type = text_of(component.at("type"));
  if (type != "Sequence") return choose(table, type)(component, tokenizer);
  for (const Json& step : component.at(list)) add_components(step, list, table, tokenizer);
}

const Components known_normalizers{
    {"NFC", [](const Json&, Tokenizer& tokenizer) { tokenizer.normalizers.emplace_back(to_nfc); }},
};

void append(PreTokenizer step, Tokenizer& tokenizer) {
  if (tokenizer.byte_level) throw InputError("a step after ByteLevel is not supported");
  if (tokenizer.pre_tokenizers.size() == max_pre_tokenizers) throw InputError("over {} steps", max_pre_tokenizers);
  tokenizer.pre_tokenizers.push_back(std::move(step));
}

void add_split(const Json& split, Tokenizer& tokenizer) {
  static const std::map<std::string, SplitBehavior> behaviors{
      {"Removed", SplitBehavior::removed},
      {"Isolated", SplitBehavior::isolated},
      {"MergedWithPrevious", SplitBehavior::merged_with_previous},
      {"MergedWithNext", SplitBehavior::merged_with_next},
      {"Contiguous", SplitBehavior::contiguous}};
  const Json& pattern = split.at("pattern");
  const Regex regex =
      pattern.contains("String") ? Regex::literal(text_of(pattern.at("String"))) : Regex(text_of(pattern.at("Regex")));
  append(split_on(regex, choose(behaviors, text_of(split.at("behavior"))), split.at("invert")), tokenizer);
}

void add_digits(const Json& digits, Tokenizer& tokenizer) {
  append(split_digits(digits.at("individual_digits")), tokenizer);
}

void add_byte_level(const Json& byte_level, Tokenizer& tokenizer) {
  if (byte_level.at("add_prefix_space").get<bool>()) append(add_prefix_space(), tokenizer);
  if (byte_level.value("use_regex", true)) append(split_as_gpt2(), tokenizer);
  if (std::exchange(tokenizer.byte_level, true)) throw InputError("ByteLevel twice is not supported");
}

const Components known_pre_tokenizers{{"ByteLevel", add_byte_level}, {"Digits", add_digits}, {"Split", add_split}};

void add_template(const Json& processor, Tokenizer& tokenizer) {
  if (!tokenizer.prefix.empty() || !tokenizer.suffix.empty()) throw InputError("two templates are not supported");
  int texts = 0;
  for (const Json& piece : processor.at("single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    for (const Json& id : processor.at("special_tokens").at(text_of(piece.at("SpecialToken").at("id"))).at("ids")) {
      (texts == 0 ? tokenizer.prefix : tokenizer.suffix).push_back(id_of(id));
    }
  }
  if (texts != 1) throw InputError("the template holds the text {} times, not once", texts);
}

const Components known_post_processors{
    {"ByteLevel", [](const Json&, Tokenizer&) { /* It changes only offsets. */ }},
    {"TemplateProcessing", add_template},
};

Vocabulary read_vocabulary(const Json& model) {
  Vocabulary vocabulary;
  for (const auto& [token, id] : model.at("vocab").get_ref<const Json::object_t&>()) vocabulary.set(token, id_of(id));
  return vocabulary;
}

Bpe::Pair read_merge(const Json& merge) {
  if (merge.is_array() && merge.size() == 2) return {text_of(merge[0]), text_of(merge[1])};
  const std::string_view both = text_of(merge);
  const size_t space = both.find(' ');
  if (space == std::string_view::npos) throw InputError("the merge \"{:.80}\" is not two tokens", both);
  return {both.substr(0, space), both.substr(space + 1)};
}

WordModel read_bpe(const Json& model, Vocabulary& vocabulary) {
  for (const char* key : {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    const bool off = value.is_null() || value == false || value == 0 || (value.is_string() && text_of(value).empty());
    if (!off) throw InputError("{} is not supported", key);
  }
  vocabulary = read_vocabulary(model);
  BpeOptions options{.fuse_unknown = member(model, "fuse_unk") == true,
                     .ignore_merges = member(model, "ignore_merges") == true};
  if (const Json& unknown = member(model, "unk_token"); !unknown.is_null()) {
    options.unknown = vocabulary.find(text_of(unknown));
  }
  std::vector<Bpe::Pair> merges;
  for (const Json& merge : model.at("merges")) merges.push_back(read_merge(merge));
  return Bpe(vocabulary, merges, options);
}

const std::map<std::string, WordModel (*)(const Json&, Vocabulary&)> known_models{{"BPE", read_bpe}};

// The oldest files do not name their model.
std::string type_of_model(const Json& model) {
  if (model.contains("type") || model.contains("merges")) return model.value("type", "BPE");
  return model.at("vocab").is_array() ? "Unigram" : "WordPiece";
}

void add_tokens(const Json& entries, Vocabulary& vocabulary, Tokenizer& tokenizer) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  // The `tokenizers` library numbers new tokens itself, whatever ids the file gives them.
  auto next_id = static_cast<int64_t>(vocabulary.size());
  for (const Json& entry : entries) {
    const std::string& content = text_of(entry.at("content"));
    if (content.empty()) continue;
    const int32_t id = vocabulary.find(content).value_or(next_id);
    next_id = larger(next_id, int64_t{id} + 1);
    vocabulary.set(content, id_of(static_cast<uint64_t>(id)));
    const bool normalize = entry.at("normalized");
    (normalize ? normalized : raw)
        .push_back({.content = normalize ? tokenizer.normalize(content) : content,
                    .id = id,
                    .single_word = entry.at("single_word"),
                    .strip_left = entry.at("lstrip"),
                    .strip_right = entry.at("rstrip")});
  }
  tokenizer.raw_tokens = AddedTokens(std::move(raw));
  tokenizer.normalized_tokens = AddedTokens(std::move(normalized));
}

// Hands `read` one member of a file, and says in any fault where it lies.
void read_member(const fs::path& file, const Json& root, const char* key,
                 const std::function<void(const Json&)>& read) {
  try {
    read(member(root, key));
  } catch (const InputError& error) {
    throw InputError("{}: {}: {}; tokenize the text with another tool, and give rows of input_ids", file.native(), key,
                     error.what());
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw InputError("{}: {} is malformed: {}; save or download the file again", file.native(), key,
                     reason.substr(reason.find("] ") + 2));
  }
}

std::optional<int32_t> read_end_of_text(const fs::path& folder, const Vocabulary& vocabulary) {
  std::optional<int32_t> id;
  if (const fs::path file = folder / "tokenizer_config.json"; fs::exists(file)) {
    read_member(file, read_json(file), "eos_token", [&](const Json& token) {
      if (token.is_null()) return;
      const std::string& content = text_of(token.is_object() ? token.at("content") : token);
      id = vocabulary.find(content);
      if (!id) throw InputError("\"{:.80}\" is not a token of tokenizer.json", content);
    });
  }
  if (const fs::path file = folder / "config.json"; !id && fs::exists(file)) {
    read_member(file, read_json(file), "eos_token_id", [&](const Json& ids) {
      if (!ids.empty()) id = id_of(ids.is_array() ? ids.front() : ids);
    });
  }
  return id;
}

}  // namespace

Tokenizer Tokenizer::load(const fs::path& folder) {
  const fs::path file = folder / "tokenizer.json";
  if (!fs::exists(file)) {
    throw InputError("{} is missing, and text needs it; save the model's tokenizer there, or give rows of input_ids",
                     file.native());
  }
  const Json root = read_json(file);
  Tokenizer tokenizer;
  Vocabulary vocabulary;
  const auto read_stage = [&](const char* key, const char* list, const Components& table) {
    read_member(file, root, key, [&](const Json& stage) { add_components(stage, list, table, tokenizer); });
  };
  read_stage("normalizer", "normalizers", known_normalizers);
  read_stage("pre_tokenizer", "pretokenizers", known_pre_tokenizers);
  read_stage("post_processor", "processors", known_post_processors);
  read_member(file, root, "model", [&](const Json& model) {
    tokenizer.model = choose(known_models, type_of_model(model))(model, vocabulary);
  });
  read_member(file, root, "added_tokens", [&](const Json& entries) { add_tokens(entries, vocabulary, tokenizer); });
  tokenizer.end_of_text = read_end_of_text(folder, vocabulary);
  return tokenizer;
}

}  // namespace shale
