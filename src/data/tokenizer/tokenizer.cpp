#include <algorithm>
#include <bit>

#include <xxhash.h>

#include <shale/data/tokenizer/tokenizer.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

constexpr size_t known_word_count = size_t{1} << 15U;
// Offsets in a word, even when spelled as bytes, have 32 bits.
constexpr size_t max_word_bytes = 512 * mib;

}  // namespace

Encoder::Encoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer), known_words_(known_word_count) {}

int64_t Encoder::encode(std::string_view text, std::vector<int32_t>& ids, TextPlace place) {
  return run(text, place, ids, nullptr);
}

int64_t Encoder::encode(std::string_view text, std::vector<int32_t>& ids, std::vector<int64_t>& ends) {
  return run(text, TextPlace::starts_text, ids, &ends);
}

int64_t Encoder::run(std::string_view text, TextPlace place, std::vector<int32_t>& ids, std::vector<int64_t>* ends) {
  ids_ = &ids;
  ends_ = ends;
  dropped_ = 0;
  run_steps(text, place, 0);
  return dropped_;
}

void Encoder::run_steps(std::string_view piece, TextPlace place, size_t first_step) {
  if (piece.empty()) return;
  if (first_step == tokenizer_->steps.size()) return encode_word(piece);
  const Tokenizer::Step& step = tokenizer_->steps[first_step];
  // Hands a part to the next step, and returns the ends of its tokens for this step to put right.
  const auto pass_on = [&](std::string_view part, TextPlace part_place) {
    const size_t known = ends_ == nullptr ? 0 : ends_->size();
    run_steps(part, part_place, first_step + 1);
    return ends_ == nullptr ? std::span<int64_t>() : std::span(*ends_).subspan(known);
  };

  if (const auto* rewriter = std::get_if<Rewriter>(&step)) {
    Rewrite rewrite(piece, place, ends_ != nullptr);
    (*rewriter)(rewrite);
    for (int64_t& end : pass_on(rewrite.finish(), place)) end = rewrite.original_end(end);
    return;
  }
  const auto take_part = [&](std::string_view part) {
    const int64_t offset = part.data() - piece.data();
    for (int64_t& end : pass_on(part, offset == 0 ? place : TextPlace::inside)) end += offset;
  };
  if (const auto* splitter = std::get_if<Splitter>(&step)) return (*splitter)(piece, std::ref(take_part));
  std::get<AddedTokens>(step).split(piece, [this](int32_t id, size_t end) { add(id, end); }, std::ref(take_part));
}

void Encoder::add(int32_t id, size_t end) {
  ids_->push_back(id);
  if (ends_ != nullptr) ends_->push_back(static_cast<int64_t>(end));
}

void Encoder::encode_word(std::string_view word) {
  KnownWord* known = nullptr;
  if (word.size() <= sizeof(KnownWord::bytes)) {
    known = &known_words_[XXH3_64bits(word.data(), word.size()) % known_word_count];
  }
  if (known != nullptr && std::string_view(known->bytes.data(), known->size) == word) {
    uint32_t ends = known->ends;
    for (size_t i = 0; i < known->count; ++i, ends &= ends - 1) add(known->ids[i], std::countr_zero(ends));
    return;
  }

  const int64_t dropped = run_model(word);
  dropped_ += dropped;
  for (const WordToken& token : word_tokens_) add(token.id, token.end);
  if (known == nullptr || dropped != 0 || word_tokens_.size() > known->ids.size()) return;
  KnownWord entry{.size = static_cast<uint8_t>(word.size())};
  std::ranges::copy(word, entry.bytes.begin());
  for (const WordToken& token : word_tokens_) {
    entry.ids[entry.count++] = token.id;
    entry.ends |= uint32_t{1} << token.end;
  }
  if (std::popcount(entry.ends) == entry.count) *known = entry;
}

int64_t Encoder::run_model(std::string_view word) {
  if (word.size() > max_word_bytes) throw InputError("a word is over {} MiB long; divide it", max_word_bytes / mib);
  word_tokens_.clear();
  if (!tokenizer_->byte_level) return tokenizer_->model(word, word_tokens_);
  spell_bytes(word, spelling_);
  const int64_t dropped = tokenizer_->model(spelling_, word_tokens_);
  // Each character of the spelling is one byte of the word.
  int32_t spelled = 0;
  int32_t bytes = 0;
  for (WordToken& token : word_tokens_) {
    for (; spelled < token.end; ++spelled) bytes += is_continuation(spelling_[spelled]) ? 0 : 1;
    token.end = bytes;
  }
  return dropped;
}

}  // namespace shale
