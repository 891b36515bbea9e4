#include <algorithm>

#include <xxhash.h>

#include <shale/data/tokenizer/tokenizer.h>

namespace shale {
namespace {

constexpr size_t known_word_count = size_t{1} << 15U;

}  // namespace

std::string Tokenizer::normalize(std::string_view text) const {
  std::string normal(text);
  for (const Normalizer& normalizer : normalizers) normal = normalizer(normal);
  return normal;
}

Encoder::Encoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer), known_words_(known_word_count) {}

int64_t Encoder::encode(std::string_view text, std::vector<int32_t>& ids) {
  ids_ = &ids;
  dropped_ = 0;
  const auto take_token = [&](int32_t id) { ids.push_back(id); };
  tokenizer_->raw_tokens.split(text, take_token, [&](std::string_view raw) {
    tokenizer_->normalized_tokens.split(tokenizer_->normalize(raw), take_token,
                                        [&](std::string_view piece) { pre_tokenize(piece, 0); });
  });
  return dropped_;
}

void Encoder::pre_tokenize(std::string_view piece, size_t stage) {
  if (stage == tokenizer_->pre_tokenizers.size()) return encode_word(piece);
  tokenizer_->pre_tokenizers[stage](piece, [this, stage](std::string_view part) { pre_tokenize(part, stage + 1); });
}

void Encoder::encode_word(std::string_view word) {
  if (word.size() > sizeof(KnownWord::bytes)) return run_model(word);
  KnownWord& known = known_words_[XXH3_64bits(word.data(), word.size()) % known_word_count];
  if (std::string_view(known.bytes.data(), known.size) == word) {
    for (size_t i = 0; i < known.count; ++i) ids_->push_back(known.ids[i]);
    return;
  }

  const int64_t start = std::ssize(*ids_);
  const int64_t dropped_before = dropped_;
  run_model(word);
  const int64_t count = std::ssize(*ids_) - start;
  if (count > std::ssize(known.ids) || dropped_ != dropped_before) return;
  known.size = static_cast<uint8_t>(word.size());
  known.count = static_cast<uint8_t>(count);
  std::ranges::copy(word, known.bytes.begin());
  std::copy_n(ids_->begin() + start, count, known.ids.begin());
}

void Encoder::run_model(std::string_view word) {
  if (tokenizer_->byte_level) spell_bytes(word, spelling_);
  dropped_ += tokenizer_->model(tokenizer_->byte_level ? spelling_ : word, *ids_);
}

}  // namespace shale
