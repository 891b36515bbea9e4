#pragma once

#include <shale/data/row_encoder.h>
#include <shale/data/store/token_store.h>

namespace shale {

// Takes the encoded chunks of all files in order, and stores them as rows of at most seq_len tokens: a JSON row is cut,
// and a document is split.
class RowFitter {
 public:
  RowFitter(TokenStoreWriter& store, int64_t seq_len) : store_(&store), seq_len_(seq_len) {}

  void add(const Chunk::Place& place, EncodedChunk chunk);
  const Alterations& alterations() const { return alterations_; }

 private:
  void add_row(Row& row);
  void add_to_document(std::span<const int32_t> ids, bool ends);

  TokenStoreWriter* store_;
  size_t seq_len_;
  Alterations alterations_;
  // The row that the current document is filling, and whether it has filled another.
  Row unfinished_;
  bool document_split_ = false;
};

}  // namespace shale
