#pragma once

#include <vector>

#include <shale/nn/unit.h>

namespace shale {

// Where a unit's parameters lie in its flat bucket, and which part of that each rank owns. Loading, initialising,
// updating and exporting all go by this.
class ShardLayout {
 public:
  // A run of elements that one rank owns.
  struct Span {
    // Counted from the start of the parameter or of the source's whole tensor.
    int64_t first;
    int64_t count;
    int64_t shard_offset;
  };
  struct SourceSpan {
    const Source* source;
    Span span;
  };

  ShardLayout(const Unit& unit, int ranks);

  // In elements, padding included.
  int64_t size() const { return shard_size_ * ranks_; }
  int64_t shard_size() const { return shard_size_; }
  int64_t offset_of(size_t parameter) const { return offsets_[parameter]; }

  // It has no elements if the rank owns none of the parameter.
  Span span_of(size_t parameter, int rank) const;
  // Every run of a checkpoint's tensors that the rank owns.
  std::vector<SourceSpan> source_spans(int rank) const;

 private:
  Span owned(int64_t offset, int64_t count, int rank) const;

  const Unit* unit_;
  int ranks_;
  std::vector<int64_t> offsets_;
  int64_t shard_size_;
};

}  // namespace shale
