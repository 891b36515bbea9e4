#include <shale/runtime/allocator.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

int64_t block_size(int64_t bytes) { return round_up(larger(bytes, 1), Allocator::alignment); }

}  // namespace

std::byte* Arena::allocate(int64_t bytes) {
  const int64_t size = block_size(bytes);
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= size && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best != gaps_.end()) {
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > size) gaps_.emplace(offset + size, room - size);
    return range_->base() + offset;
  }

  if (top_ + size > peak_) {
    if (!range_->commit(top_ + size)) {
      throw Error(
          "out of memory: {} MiB more are needed beside the {} MiB held. Lower train.micro_batch, set "
          "train.recompute or optimizer.state, or use more ranks; shale plan --memory finds settings that fit",
          ceil_div(size, mib), top_ / mib);
    }
    peak_ = top_ + size;
  }
  return range_->base() + std::exchange(top_, top_ + size);
}

void Arena::free(std::byte* block, int64_t bytes) noexcept {
  int64_t begin = block - range_->base();
  int64_t end = begin + block_size(bytes);
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    gaps_.erase(after);
  }
  if (auto before = gaps_.lower_bound(begin); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      gaps_.erase(before);
    }
  }
  if (end == top_) {
    top_ = begin;
  } else {
    gaps_.emplace(begin, end - begin);
  }
}

}  // namespace shale
