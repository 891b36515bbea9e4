#include <algorithm>
#include <set>

#include <shale/parallel/mesh.h>
#include <shale/runtime/error.h>

namespace shale {

Mesh::Mesh(Communicator& all, MeshShape shape) : all_(all), shape_(shape) {
  const auto [replicas, tensor, expert] = shape;
  partition_.tensor.ranks = &group([&](int64_t rank) { return rank / tensor; });
  partition_.expert.ranks = &group([&](int64_t rank) { return rank / (tensor * expert) * tensor + rank % tensor; });
}

int64_t Mesh::shards(bool of_experts) const {
  return larger(data_size() / shape_.replicas / (of_experts ? shape_.expert : 1), 1);
}

void Mesh::connect(const Module& model) {
  if (!model.tables().empty() && !tables_) {
    if (shape_.tensor > 1) throw InputError("a model with sparse embedding tables needs parallel.tensor to be 1");
    tables_ = all_.group(0, all_.rank(), all_.size());
  }
  std::set<std::pair<bool, int>> kinds;
  for (const Unit& unit : model.units()) {
    for (const Parameter& parameter : unit.parameters()) kinds.emplace(unit.holds_experts(), parameter.parts());
  }
  for (const std::pair<bool, int>& kind : kinds) {
    // So many neighbours in a row have different parameters, or the same ones with other parts of the arithmetic.
    const int64_t row = shape_.tensor * (kind.first ? shape_.expert : 1);
    const int64_t alike = shape_.tensor / kind.second;
    const int64_t copy = row * shards(kind.first);
    Communicator& of_copy = group([&](int64_t rank) { return rank / copy * row + rank % row; });
    Communicator& of_shard = group([&](int64_t rank) { return rank % copy / alike; });
    holders_.emplace(kind, Holders{of_copy, of_shard});
  }
}

Mesh::Holders Mesh::holders_of(const Unit& unit, const Parameter& parameter) const {
  return holders_.at({unit.holds_experts(), parameter.parts()});
}

Communicator& Mesh::group(const std::function<int64_t(int64_t)>& color_of) {
  const int64_t color = color_of(all_.rank());
  std::vector<int> members;
  for (int rank = 0; rank < all_.size(); ++rank) {
    if (color_of(rank) == color) members.push_back(rank);
  }
  if (std::ssize(members) == all_.size()) return all_;
  std::unique_ptr<Communicator>& known = groups_[members];
  const auto index = static_cast<int>(std::ranges::find(members, all_.rank()) - members.begin());
  if (!known) known = all_.group(members.front(), index, static_cast<int>(members.size()));
  return *known;
}

int64_t Mesh::bytes_sent() const {
  int64_t bytes = all_.bytes_sent() + (tables_ ? tables_->bytes_sent() : 0);
  for (const auto& [members, ranks] : groups_) bytes += ranks->bytes_sent();
  return bytes;
}

int64_t Mesh::communicators() const {
  if (all_.size() == 1) return 0;
  const int64_t of_all_ranks = tables_ ? 2 : 1;
  return of_all_ranks + std::ranges::count_if(groups_, [](const auto& entry) { return entry.first.size() > 1; });
}

}  // namespace shale
