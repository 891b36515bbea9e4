#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <shale/data/chat/sources.h>
#include <shale/data/formats/formats.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/engine/generate/speaker.h>

namespace shale {
namespace {

// Each list after its length.
std::string packed(const std::vector<Tokens>& lists) {
  Tokens all;
  for (const Tokens& list : lists) {
    all.push_back(static_cast<int32_t>(list.size()));
    all.insert(all.end(), list.begin(), list.end());
  }
  if (all.size() > INT32_MAX / sizeof(int32_t))
    throw InputError("the prompts have over 500 million tokens; split the file");
  return {reinterpret_cast<const char*>(all.data()), sizeof(int32_t) * all.size()};
}

std::vector<Tokens> unpacked(const std::string& bytes) {
  Tokens all(bytes.size() / sizeof(int32_t));
  std::ranges::copy(bytes, reinterpret_cast<char*>(all.data()));
  std::vector<Tokens> lists;
  for (auto at = all.begin(); at != all.end(); at += 1 + *at) lists.emplace_back(at + 1, at + 1 + *at);
  return lists;
}

}  // namespace

std::string_view TextStream::advance(std::string_view so_far, bool complete) {
  // The bytes of a character that is not whole yet are decoded as this.
  while (!complete && so_far.ends_with(replacement_character)) so_far.remove_suffix(replacement_character.size());
  if (given_.starts_with(so_far)) return {};
  // One bad byte makes some decoders replace each byte of its run, those that have been given too.
  const size_t same = std::ranges::mismatch(given_, so_far).in1 - given_.begin();
  size_t start = std::min(same + (given_.size() - same) * replacement_character.size(), so_far.size());
  while (start < so_far.size() && is_continuation(so_far[start])) ++start;
  given_ = so_far;
  return so_far.substr(start);
}

Speaker::Speaker(Job& job)
    : job_(job),
      options_{.model_folder = job.source().folder,
               .seq_len = job.source().config.max_positions,
               .vocab_size = job.source().config.vocab,
               .columns = job.config.data.columns,
               .chat = {job.config.data.chat_template, job.config.data.template_variables}},
      encoder_(options_) {
  job.world.together([&] { sampling_ = Sampling::of(job.config, options_.model_folder); });
  // Some chat models name the end of a turn only in their tokenizer.
  const std::vector<Tokens> end = share([&] {
    const std::optional<int32_t> token =
        has_tokenizer() ? encoder_.text_encoder().tokenizer().end_of_text : std::nullopt;
    return token ? std::vector<Tokens>{{*token}} : std::vector<Tokens>();
  });
  for (const Tokens& token : end) sampling_.stop_tokens.push_back(token.front());
  if (sampling_.ignored.empty()) return;
  job.console.say(
      fmt::format("Warning: the model's settings for {} are not applied", fmt::join(sampling_.ignored, ", ")));
}

std::vector<Tokens> Speaker::share(const std::function<std::vector<Tokens>()>& encode) const {
  std::string bytes;
  job_.world.on_first_rank([&] { bytes = packed(encode()); });
  return unpacked(job_.world.broadcast(std::move(bytes)));
}

void Speaker::answer(const std::vector<Tokens>& prompts, const std::function<void(size_t, const Answer&)>& grew) const {
  job_.watchdog().enter("generation");
  generate(job_, prompts, sampling_, job_.world.rank() == 0 ? grew : [](size_t, const Answer&) {});
}

std::vector<Tokens> Speaker::read_prompts(const std::filesystem::path& file) {
  std::vector<Tokens> prompts;
  for (const std::filesystem::path& found : find_data_files(std::array{file.string()})) {
    const ChunkReader next = open_data_file(found, encoder_);
    while (const std::optional<Chunk> chunk = next()) {
      for (Row& row : encoder_.encode_prompts(*chunk)) prompts.push_back(std::move(row.ids));
    }
  }
  if (prompts.empty()) throw InputError("{} has no prompts", file.string());
  return prompts;
}

Tokens Speaker::encode(const Json& row) {
  for (const Json& value : row.flatten()) {
    const auto* text = value.get_ptr<const std::string*>();
    if (text != nullptr && mend_utf8(*text) != *text) throw InputError("the prompt is not UTF-8 text");
  }
  return encoder_.encode_prompt(row).ids;
}

Tokens Speaker::encode_text(const std::string& text, bool raw) {
  const bool chats =
      !raw && !text.empty() && (!options_.chat.name_or_file.empty() || has_chat_template(options_.model_folder));
  return encode(chats ? Json{{"messages", Json::array({{{"role", "user"}, {"content", text}}})}}
                      : Json{{"prompt", text}});
}

bool Speaker::has_tokenizer() const { return std::filesystem::exists(options_.model_folder / "tokenizer.json"); }

std::string Speaker::text_of(const Answer& answer) {
  const size_t count = answer.tokens.size() - (answer.ending == Answer::stop_token ? 1 : 0);
  return encoder_.text_encoder().tokenizer().decode(std::span(answer.tokens).first(count));
}

}  // namespace shale
