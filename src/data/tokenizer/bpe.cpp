#include <algorithm>
#include <array>

#include <shale/data/tokenizer/bpe.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

bool is_one_character(std::string_view token) { return !token.empty() && first_character(token).size == token.size(); }

}  // namespace

// A token of a word, in a linked list from which merging takes tokens out.
struct Bpe::Symbol {
  int32_t id;
  int32_t previous;
  int32_t next;
  // The merge that joins it with the next one, if any.
  Merge merge;
};

Bpe::Bpe(const Vocabulary& vocabulary, std::span<const Pair> merges, BpeOptions options)
    : options_(options),
      characters_(std::ranges::count_if(vocabulary, [](const auto& entry) { return is_one_character(entry.first); })),
      merges_(merges.size()) {
  for (const auto& [token, id] : vocabulary) {
    if (is_one_character(token)) characters_.set(first_character(token).code, id);
  }
  for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const auto id_of = [&](std::string_view token) {
      const std::optional<int32_t> id = vocabulary.find(token);
      if (!id) throw InputError("merge {} needs the token \"{:.80}\", which the vocabulary lacks", rank + 1, token);
      return *id;
    };
    const auto [left, right] = merges[rank];
    const uint64_t pair = pair_key(id_of(left), id_of(right));
    merges_.set(pair, {.rank = rank, .result = id_of(std::string(left).append(right))});
  }
  if (options.ignore_merges) whole_words_ = vocabulary;
}

int64_t Bpe::operator()(std::string_view word, std::vector<int32_t>& ids) const {
  if (const std::optional<int32_t> whole = whole_words_.find(word)) {
    ids.push_back(*whole);
    return 0;
  }
  std::array<std::byte, 8 * kib> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<Symbol> symbols(&memory);
  symbols.reserve(word.size());

  int64_t dropped = 0;
  bool after_unknown = false;
  while (!word.empty()) {
    const Character character = first_character(word);
    word.remove_prefix(character.size);
    const int32_t* id = characters_.find(character.code);
    const auto at = static_cast<int32_t>(symbols.size());
    if (id != nullptr) {
      symbols.push_back({*id, at - 1, at + 1});
    } else if (!options_.unknown) {
      ++dropped;
    } else if (!options_.fuse_unknown || !after_unknown) {
      symbols.push_back({*options_.unknown, at - 1, at + 1});
    }
    after_unknown = id == nullptr;
  }

  apply_merges(symbols);
  for (size_t at = 0; at < symbols.size(); at = symbols[at].next) ids.push_back(symbols[at].id);
  return dropped;
}

void Bpe::apply_merges(std::pmr::vector<Symbol>& symbols) const {
  constexpr Merge none{.rank = -1};
  const auto end = static_cast<int32_t>(symbols.size());
  // Ranks and positions of merges, the lowest on top. One that its symbol no longer holds is out of date.
  std::pmr::vector<uint64_t> heap(symbols.get_allocator());
  heap.reserve(symbols.size());
  const auto offer = [&](int32_t at) {
    Symbol& symbol = symbols[at];
    const Merge* merge = symbol.next == end ? nullptr : merges_.find(pair_key(symbol.id, symbols[symbol.next].id));
    symbol.merge = merge == nullptr ? none : *merge;
    if (merge == nullptr) return;
    heap.push_back(pair_key(merge->rank, at));
    std::ranges::push_heap(heap, std::greater());
  };

  for (int32_t at = 0; at < end; ++at) offer(at);
  while (!heap.empty()) {
    const auto rank = static_cast<int32_t>(heap.front() >> 32U);
    const auto at = static_cast<int32_t>(heap.front());
    std::ranges::pop_heap(heap, std::greater());
    heap.pop_back();
    Symbol& left = symbols[at];
    if (left.merge.rank != rank) continue;

    Symbol& right = symbols[left.next];
    right.merge = none;
    left.id = left.merge.result;
    left.next = right.next;
    if (left.next != end) symbols[left.next].previous = at;
    offer(at);
    if (left.previous >= 0) offer(left.previous);
  }
}

}  // namespace shale
