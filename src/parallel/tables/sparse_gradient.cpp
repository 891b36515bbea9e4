#include <numeric>

#include <shale/kernels/arithmetic.h>
#include <shale/parallel/tables/id_groups.h>
#include <shale/parallel/tables/picks.h>
#include <shale/parallel/tables/sparse_gradient.h>

namespace shale {

void SparseGradient::add(std::span<const int32_t> ids, const std::vector<int32_t>& sources, View values) {
  if (ids.empty()) return;
  // Merging only when the rows have doubled keeps both the copying and the memory in proportion to the distinct rows.
  if (!parts_.empty() && rows_held() >= 2 * std::ssize(parts_.front().ids)) merge();
  parts_.push_back(coalesced(ids, sources, values));
}

SparseGradient::Rows* SparseGradient::total() {
  if (parts_.size() > 1) merge();
  return parts_.empty() ? nullptr : &parts_.front();
}

SparseGradient::Rows SparseGradient::coalesced(std::span<const int32_t> ids, const std::vector<int32_t>& sources,
                                               View values) const {
  IdGroups groups = IdGroups::of(ids, rows_, device_);
  const Tensor sums(device_, DType::f32, {groups.size(), columns_}, Use::gradients);
  const Tensor squares(device_, DType::f32, {groups.size()}, Use::gradients);
  sum_picked(values, {Tensor::upload(device_, groups.starts), Tensor::upload(device_, groups.by_member(sources))}, sums,
             squares);
  return {std::move(groups.ids), sums, squares};
}

int64_t SparseGradient::rows_held() const {
  int64_t count = 0;
  for (const Rows& part : parts_) count += std::ssize(part.ids);
  return count;
}

void SparseGradient::merge() {
  const Tensor stacked(device_, DType::f32, {rows_held(), columns_}, Use::workspace);
  std::vector<int32_t> ids;
  for (const Rows& part : parts_) {
    kernels::copy(device_, part.values, stacked.slice_rows(std::ssize(ids), std::ssize(part.ids)));
    ids.insert(ids.end(), part.ids.begin(), part.ids.end());
  }
  parts_.clear();
  std::vector<int32_t> sources(ids.size());
  std::iota(sources.begin(), sources.end(), 0);
  parts_.push_back(coalesced(ids, sources, stacked));
}

}  // namespace shale
