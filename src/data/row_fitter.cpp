#include <utility>

#include <shale/data/row_fitter.h>

namespace shale {

void RowFitter::add(const Chunk::Place& place, EncodedChunk chunk) {
  alterations_.dropped_bytes += chunk.dropped_bytes;
  if (place.kind == Chunk::Kind::document) return add_to_document(chunk.rows.front().ids, place.ends_file);
  for (Row& row : chunk.rows) add_row(row);
}

void RowFitter::add_row(Row& row) {
  if (row.ids.empty()) {
    ++alterations_.empty_rows;
    return;
  }
  if (row.ids.size() > seq_len_) {
    ++alterations_.cut_rows;
    alterations_.cut_tokens += static_cast<int64_t>(row.ids.size() - seq_len_);
    row.ids.resize(seq_len_);
    if (!row.labels.empty()) row.labels.resize(seq_len_);
  }
  store_->add(row);
}

void RowFitter::add_to_document(std::span<const int32_t> ids, bool ends) {
  const auto finish_row = [&] {
    store_->add(unfinished_);
    unfinished_.ids.clear();
  };
  while (!ids.empty()) {
    if (unfinished_.ids.size() == seq_len_) {
      finish_row();
      document_split_ = true;
    }
    const std::span<const int32_t> part = ids.first(std::min(ids.size(), seq_len_ - unfinished_.ids.size()));
    unfinished_.ids.insert(unfinished_.ids.end(), part.begin(), part.end());
    ids = ids.subspan(part.size());
  }
  if (!ends) return;
  finish_row();
  if (std::exchange(document_split_, false)) ++alterations_.split_documents;
}

}  // namespace shale
