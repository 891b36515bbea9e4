#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <shale/data/row.h>
#include <shale/runtime/world.h>

namespace shale {

class TokenStore;

struct DatasetOptions {
  // Paths or globs. Only rank 0 reads them.
  std::vector<std::string> files;
  // Where the tokenizer is. Rows of input_ids need none.
  std::filesystem::path model_folder;
  int64_t seq_len = 0;
  int64_t vocab_size = 0;
  // How many threads this rank may tokenize with. When 0, as many as the caller's OpenMP team has.
  int threads = 0;
  // Where tokens are kept. When empty: $SHALE_CACHE, else $XDG_CACHE_HOME/shale, else ~/.cache/shale.
  std::filesystem::path cache_folder;
};

// The rows of some data files, tokenized and kept on disk. Copies share them, and const methods are thread-safe.
class Dataset {
 public:
  // Collective. Every row is checked here; a fault throws SharedFailure on all ranks.
  static Dataset open(const DatasetOptions& options, const World& world);

  int64_t size() const;
  // The most tokens that one row holds.
  int64_t longest_row() const;
  // One line: rows, tokens, targets, and whatever was cut, split or skipped.
  std::string summary() const;

  Row row(int64_t index) const;
  // Far cheaper than reading the rows.
  std::vector<RowSize> sizes_of(std::span<const int64_t> indices) const;

 private:
  explicit Dataset(std::shared_ptr<const TokenStore> store) : store_(std::move(store)) {}

  std::shared_ptr<const TokenStore> store_;
};

}  // namespace shale
