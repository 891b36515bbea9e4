#include <algorithm>

#include <malloc.h>

#include <shale/data/dataset.h>
#include <shale/data/store/token_store.h>
#include <shale/data/tokenize.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

constexpr int64_t copied_block_bytes = 4 * mib;

// Collective: writes rank 0's store to `file` on the ranks that want it.
void copy_store(const std::optional<TokenStore>& store, const fs::path& file, bool wanted, const World& world) {
  std::optional<Draft> copy;
  world.together([&] {
    if (wanted) copy.emplace(file);
  });
  for (int64_t at = 0;; at += copied_block_bytes) {
    std::string block;
    world.together([&] {
      if (world.rank() != 0) return;
      block = store->file().read(at, std::clamp<int64_t>(store->file().size() - at, 0, copied_block_bytes));
    });
    block = world.broadcast(std::move(block));
    world.together([&] {
      if (copy) block.empty() ? copy->publish() : copy->append(block);
    });
    if (block.empty()) return;
  }
}

// Collective: the lowest local rank that lacks the store, on any host.
std::optional<int> first_without(const std::optional<TokenStore>& store, const World& world) {
  std::optional<int> first;
  for (const std::string& answer : world.all_gather(store ? "" : std::to_string(world.local_rank()))) {
    if (!answer.empty()) first = std::min(std::stoi(answer), first.value_or(world.size()));
  }
  return first;
}

std::string counted(int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(digits.begin() + at, ',');
  return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

}  // namespace

Dataset Dataset::open(const DatasetOptions& options, const World& world) {
  fs::path cache;
  std::optional<StoreInputs> inputs;
  std::string key;
  world.together([&] {
    if (options.seq_len < 1 || options.vocab_size < 1) throw Error("a dataset needs a seq_len and a vocab_size");
    cache = token_cache_folder(options);
    if (world.rank() == 0) key = inputs.emplace(options).key(cache);
  });
  const fs::path file = cache / (world.broadcast(key) + ".tokens");

  std::optional<TokenStore> store;
  const auto look_for_store = [&](bool written_here) {
    world.together([&] {
      if (!store) store = TokenStore::open(file);
      if (store || !written_here) return;
      throw Error("cannot read back {}; remove it, or set SHALE_CACHE to another folder", file.native());
    });
  };
  look_for_store(false);
  if (world.broadcast(store ? "found" : "").empty()) {
    tokenize_files(inputs, file, options, world);
    // The tokenizer was many small blocks, which the allocator would keep for the whole run.
    malloc_trim(0);
    look_for_store(world.rank() == 0);
  }
  // Hosts need not share a disk. One rank of each takes a copy, and the others then look again.
  while (const std::optional<int> taker = first_without(store, world)) {
    const bool wanted = !store && world.local_rank() == *taker;
    copy_store(store, file, wanted, world);
    look_for_store(wanted);
  }
  return Dataset(std::make_shared<const TokenStore>(*std::move(store)));
}

int64_t Dataset::size() const { return store_->totals().rows; }
int64_t Dataset::longest_row() const { return store_->totals().longest_row; }
Row Dataset::row(int64_t index) const { return store_->row(index); }
std::vector<RowSize> Dataset::sizes_of(std::span<const int64_t> indices) const { return store_->sizes_of(indices); }

std::string Dataset::summary() const {
  const StoreTotals& totals = store_->totals();
  const Alterations& altered = totals.alterations;
  std::string line = fmt::format("{}, {}, {}", counted(totals.rows, "row"), counted(totals.tokens, "token"),
                                 counted(totals.targets, "target"));
  const auto mention = [&](int64_t count, std::string_view noun, std::string_view fate) {
    if (count > 0) line += fmt::format("; {} {}", counted(count, noun), fate);
  };
  mention(
      altered.cut_rows, "row",
      fmt::format("cut to {}, losing {}", counted(totals.longest_row, "token"), counted(altered.cut_tokens, "token")));
  mention(altered.split_documents, "text file", "split into several rows");
  mention(altered.empty_rows, "empty row", "skipped");
  mention(totals.rows_without_targets, "row", "without a target");
  mention(altered.dropped_bytes, "byte", "dropped for which the tokenizer has no token");
  return line;
}

}  // namespace shale
