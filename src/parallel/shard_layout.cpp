#include <shale/parallel/shard_layout.h>
#include <shale/runtime/allocator.h>

namespace shale {
namespace {

// Parameters and shards start as well aligned as the bucket itself, even in a two-byte dtype.
constexpr int64_t grain = Allocator::alignment / 2;

}  // namespace

ShardLayout::ShardLayout(const Unit& unit, int ranks) : unit_(&unit), ranks_(ranks) {
  int64_t end = 0;
  for (const Parameter& parameter : unit.parameters()) {
    offsets_.push_back(end);
    end = round_up(end + parameter.size(), grain);
  }
  shard_size_ = round_up(ceil_div(end, ranks), grain);
}

ShardLayout::Span ShardLayout::span_of(size_t parameter, int rank) const {
  return owned(offsets_[parameter], unit_->parameters()[parameter].size(), rank);
}

std::vector<ShardLayout::SourceSpan> ShardLayout::source_spans(int rank) const {
  std::vector<SourceSpan> spans;
  for (size_t parameter = 0; parameter < offsets_.size(); ++parameter) {
    int64_t offset = offsets_[parameter];
    for (const Source& source : unit_->parameters()[parameter].sources()) {
      const Span span = owned(offset, source.count, rank);
      if (span.count > 0) spans.push_back({&source, {source.first + span.first, span.count, span.shard_offset}});
      offset += source.count;
    }
  }
  return spans;
}

ShardLayout::Span ShardLayout::owned(int64_t offset, int64_t count, int rank) const {
  const int64_t shard_begin = rank * shard_size_;
  const int64_t begin = larger(offset, shard_begin);
  const int64_t end = smaller(offset + count, shard_begin + shard_size_);
  return end > begin ? Span{begin - offset, end - begin, begin - shard_begin} : Span{};
}

}  // namespace shale
