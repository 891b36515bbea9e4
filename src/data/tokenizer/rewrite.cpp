#include <algorithm>

#include <shale/data/tokenizer/rewrite.h>

namespace shale {

void Rewrite::replace(size_t start, size_t end, std::string_view text) {
  text_.append(original_.substr(taken_, start - taken_)).append(text);
  taken_ = end;
  if (traced_ && (text.size() != 1 || end - start != 1)) {
    edits_.push_back({std::ssize(text_) - std::ssize(text), std::ssize(text_), static_cast<int64_t>(end)});
  }
}

std::string_view Rewrite::finish() {
  if (taken_ == 0 && text_.empty()) return original_;
  text_ += original_.substr(taken_);
  taken_ = original_.size();
  return text_;
}

int64_t Rewrite::original_end(int64_t size) const {
  const auto later = std::ranges::lower_bound(edits_, size, {}, &Edit::start);
  if (later == edits_.begin()) return size;
  const Edit& last = *(later - 1);
  return last.original_end + larger(size - last.end, 0);
}

}  // namespace shale
