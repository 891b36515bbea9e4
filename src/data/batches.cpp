#include <limits>

#include <shale/data/batches.h>
#include <shale/data/placement.h>

namespace shale {
namespace {

void append(const Row& row, int64_t first_place, Batch& batch) {
  const std::vector<int32_t> targets = row.targets();
  for (const int32_t start : row.starts) batch.offsets.push_back(static_cast<int32_t>(batch.ids.size()) + start);
  batch.ids.insert(batch.ids.end(), row.ids.begin(), row.ids.end());
  batch.targets.insert(batch.targets.end(), targets.begin(), targets.end());
  batch.offsets.push_back(static_cast<int32_t>(batch.ids.size()));
  for (int64_t at = 0; at < std::ssize(row.ids); ++at) batch.places.push_back(static_cast<int32_t>(first_place + at));
}

}  // namespace

Batches::Batches(Dataset dataset, BatchOptions options) : dataset_(std::move(dataset)), options_(options) {
  if (options.global_batch < 1) throw Error("a step needs at least one row, not {}", options.global_batch);
  if (options.rank < 0 || options.rank >= options.ranks)
    throw Error("there is no rank {} of {}", options.rank, options.ranks);
  if (options.pass_tokens < dataset_.longest_row()) {
    throw Error("a pass of {} tokens cannot hold a row of {}", options.pass_tokens, dataset_.longest_row());
  }
  // Offsets have 32 bits.
  options_.pass_tokens = smaller(options.pass_tokens, std::numeric_limits<int32_t>::max());
  options_.global_batch = smaller(options.global_batch, rows_per_epoch());
}

std::vector<int64_t> Batches::rows_of(int64_t step) const {
  if (step < 1) throw Error("steps count from 1, not {}", step);
  const int64_t epoch = (step - 1) / steps_per_epoch();
  const int64_t first = (step - 1) % steps_per_epoch() * options_.global_batch;
  const std::optional<uint64_t> seed = options_.shuffle ? std::optional(options_.seed) : std::nullopt;
  std::vector<int64_t> rows(smaller(options_.global_batch, rows_per_epoch() - first));
  for (int64_t at = 0; at < std::ssize(rows); ++at) rows[at] = dataset_.mixture().row_at(epoch, first + at, seed);
  return rows;
}

StepBatches Batches::step(int64_t step) const {
  const std::vector<int64_t> rows = rows_of(step);
  const std::vector<RowSize> sizes = dataset_.sizes_of(rows);
  const Placement placement = place_rows(sizes, options_.ranks, options_.pass_tokens);

  StepBatches batches{.passes = std::vector<Batch>(placement.passes)};
  for (size_t at = 0; at < rows.size(); ++at) {
    const RowPlace& place = placement.places[at];
    if (place.rank == options_.rank) append(dataset_.row(rows[at]), batches.tokens, batches.passes[place.pass]);
    batches.tokens += sizes[at].tokens;
    batches.targets += sizes[at].targets;
  }
  return batches;
}

}  // namespace shale
