#pragma once

#include <shale/data/dataset.h>
#include <shale/data/masker.h>
#include <shale/data/row_encoder.h>
#include <shale/data/store/picture_list.h>
#include <shale/data/store/token_store.h>

namespace shale {

// Stores documents as rows of at most seq_len tokens: each in rows of its own, or packed.
class RowFitter {
 public:
  RowFitter(const std::filesystem::path& store, const DatasetOptions& options)
      : options_(options), store_(store), seq_len_(options.row_tokens()), pack_(options.pack) {}

  // A JSON row. Unless packing, it is cut to seq_len, if it has not already lost enough tokens.
  void add_row(Row& row, int64_t lost_tokens);
  // A document, or the next part of one. It goes on in further rows if need be.
  void add_part(const Row& part, bool continues);
  // Stores the row that is being filled.
  void end_row();

  TokenStoreWriter& store() { return store_; }

 private:
  void cut(Row& row);
  void store_row(Row row);

  const DatasetOptions& options_;
  // Made for the first row that needs it.
  std::optional<Masker> masker_;
  TokenStoreWriter store_;
  size_t seq_len_;
  bool pack_;
  Row unfinished_;
  bool document_split_ = false;
};

// Takes the encoded chunks of all files in order, and sends each document to training or to the held-out rows. A hash
// of its tokens decides, so that the copies of a document stay together, wherever they stand. A text file is divided
// in stretches of seq_len tokens.
class RowSorter {
 public:
  // `key` is that of the StoreInputs.
  RowSorter(const std::string& key, const DatasetOptions& options);

  void add(const Chunk::Place& place, EncodedChunk chunk);
  // Returns the key of the stores. Refuses data with no target to train on, by its `name`.
  std::string publish(std::string_view name);

 private:
  RowFitter& side_of(const Row& row);
  void add_text(std::span<const int32_t> ids, bool ends);
  void end_stretch();
  int64_t stretch_tokens();
  std::string why_no_targets();

  const DatasetOptions& options_;
  std::string key_;
  std::optional<PictureListWriter> pictures_;
  // Loaded only for an encoder's text files.
  std::optional<Tokenizer> tokenizer_;
  RowFitter training_;
  std::optional<RowFitter> held_out_;
  Row stretch_;
  // Where the current text file's last stretch went.
  const RowFitter* last_side_ = nullptr;
  int64_t stretches_ = 0;
};

}  // namespace shale
