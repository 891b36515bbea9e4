#include <shale/parallel/shard_layout.h>
#include <shale/runtime/allocator.h>

namespace shale {
namespace {

// Parameters and shards start as well aligned as the bucket itself, even in a two-byte dtype.
constexpr int64_t grain = Allocator::alignment / 2;

}  // namespace

ShardLayout::ShardLayout(std::vector<Parameter*> parameters, int ranks)
    : parameters_(std::move(parameters)), ranks_(ranks) {
  int64_t end = 0;
  for (const Parameter* parameter : parameters_) {
    offsets_.push_back(end);
    end = round_up(end + parameter->size(), grain);
  }
  shard_size_ = round_up(ceil_div(end, ranks), grain);
}

Tensor ShardLayout::view_of(size_t parameter, const Tensor& whole) const {
  const Parameter& declared = *parameters_[parameter];
  return whole.slice_columns(offsets_[parameter], declared.size()).reshape(declared.shape());
}

std::vector<ShardLayout::Span> ShardLayout::spans_of(int rank) const {
  const int64_t shard_begin = rank * shard_size_;
  std::vector<Span> spans;
  for (size_t parameter = 0; parameter < offsets_.size(); ++parameter) {
    int64_t offset = offsets_[parameter];
    for (const Source& source : parameters_[parameter]->sources()) {
      const int64_t begin = larger(offset, shard_begin);
      const int64_t end = smaller(offset + source.part.count, shard_begin + shard_size_);
      if (end > begin) spans.push_back({&source, source.part.slice(begin - offset, end - begin), begin - shard_begin});
      offset += source.part.count;
    }
  }
  return spans;
}

}  // namespace shale
