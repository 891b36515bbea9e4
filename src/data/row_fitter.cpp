#include <cmath>
#include <utility>

#include <xxhash.h>

#include <shale/data/row_fitter.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

void extend(std::vector<int32_t>& tokens, std::span<const int32_t> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

}  // namespace

void RowFitter::add_row(Row& row) {
  if (!pack_ && row.ids.size() > seq_len_) {
    ++store_.totals().cut_rows;
    store_.totals().cut_tokens += static_cast<int64_t>(row.ids.size() - seq_len_);
    store_.totals().longest_cut_row = larger(store_.totals().longest_cut_row, std::ssize(row.ids));
    row.ids.resize(seq_len_);
    if (!row.labels.empty()) row.labels.resize(seq_len_);
  }
  add_part(row, false);
}

void RowFitter::add_part(const Row& part, bool continues) {
  if (!continues) {
    if (!pack_ || unfinished_.ids.size() == seq_len_) end_row();
    if (!unfinished_.ids.empty()) unfinished_.starts.push_back(static_cast<int32_t>(unfinished_.ids.size()));
    if (pack_) ++store_.totals().packed_documents;
    document_split_ = false;
  }
  for (size_t at = 0; at < part.ids.size();) {
    if (unfinished_.ids.size() == seq_len_) {
      if (pack_) unfinished_.next_label = part.every_label()[at];
      end_row();
      if (!std::exchange(document_split_, true)) ++store_.totals().split_documents;
    }
    const size_t count = std::min(part.ids.size() - at, seq_len_ - unfinished_.ids.size());
    extend(unfinished_.ids, std::span(part.ids).subspan(at, count));
    extend(unfinished_.labels, part.every_label().subspan(at, count));
    at += count;
  }
}

void RowFitter::end_row() {
  if (unfinished_.ids.empty()) return;
  if (unfinished_.labels == unfinished_.ids) unfinished_.labels.clear();
  store_.add(std::exchange(unfinished_, {}));
}

RowSorter::RowSorter(std::span<const std::filesystem::path> stores, const DatasetOptions& options)
    : options_(options), training_(stores.front(), options) {
  if (stores.size() > 1) held_out_.emplace(stores.back(), options);
}

RowFitter& RowSorter::side_of(const Row& row) {
  if (!held_out_) return training_;
  const uint64_t bits = XXH3_64bits(row.ids.data(), std::span(row.ids).size_bytes());
  return std::ldexp(static_cast<double>(bits), -64) < options_.held_out_share ? *held_out_ : training_;
}

void RowSorter::add(const Chunk::Place& place, EncodedChunk chunk) {
  training_.store().totals().dropped_bytes += chunk.dropped_bytes;
  training_.store().totals().seen_columns |= chunk.seen_columns;
  if (place.kind == Chunk::Kind::document) {
    const std::vector<int32_t>& ids = chunk.rows.front().ids;
    const bool empty_file = place.starts_file && place.ends_file && ids.empty();
    if (!empty_file) return add_text(ids, place.ends_file);
  }
  for (Row& row : chunk.rows) {
    if (row.ids.empty()) {
      ++training_.store().totals().empty_rows;
    } else {
      side_of(row).add_row(row);
    }
  }
}

void RowSorter::add_text(std::span<const int32_t> ids, bool ends) {
  const auto end_stretch = [&] {
    RowFitter& side = side_of(stretch_);
    side.add_part(stretch_, std::exchange(last_side_, &side) == &side);
    stretch_.ids.clear();
  };
  while (!ids.empty()) {
    if (std::ssize(stretch_.ids) == options_.seq_len) end_stretch();
    const size_t count = smaller(std::ssize(ids), options_.seq_len - std::ssize(stretch_.ids));
    extend(stretch_.ids, ids.first(count));
    ids = ids.subspan(count);
  }
  if (!ends) return;
  end_stretch();
  last_side_ = nullptr;
}

void RowSorter::publish() {
  training_.end_row();
  if (held_out_) held_out_->end_row();
  if (training_.store().totals().targets == 0) {
    throw InputError("{}{} has nothing to learn: {}", options_.files.front(),
                     options_.files.size() > 1 ? ", with the other data files," : "", why_no_targets());
  }
  if (held_out_) held_out_->store().publish();
  training_.store().publish();
}

std::string RowSorter::why_no_targets() {
  if (held_out_ && held_out_->store().totals().targets > 0) return "every target is held out; lower data.eval_fraction";
  if (training_.store().totals().rows == 0) return "there are no rows with tokens";
  if (training_.store().totals().cut_rows == 0) {
    return "no row has a token after its first with a label other than -100, or an assistant's turn";
  }
  return fmt::format("no target is left once rows are cut to {} tokens; raise data.seq_len", options_.seq_len);
}

}  // namespace shale
