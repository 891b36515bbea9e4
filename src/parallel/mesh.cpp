#include <vector>

#include <fmt/format.h>

#include <shale/parallel/mesh.h>
#include <shale/runtime/error.h>

namespace shale {

Mesh::Mesh(Communicator& all, int64_t replicas) : all_(all) {
  check(all.size(), replicas);
  const auto shards = static_cast<int>(all.size() / replicas);
  if (replicas > 1) shards_ = all.group(shards, 1);
  if (shards > 1) replicas_ = all.group(static_cast<int>(replicas), shards);
}

void Mesh::check(int64_t ranks, int64_t replicas) {
  if (ranks % replicas == 0) return;
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= ranks; ++divisor) {
    if (ranks % divisor == 0) divisors.push_back(divisor);
  }
  throw InputError("parallel.replicate is {}, which does not divide the number of ranks, {}. These do: {}", replicas,
                   ranks, fmt::join(divisors, ", "));
}

int64_t Mesh::bytes_sent() const {
  return all_.bytes_sent() + (shards_ ? shards_->bytes_sent() : 0) + (replicas_ ? replicas_->bytes_sent() : 0);
}

}  // namespace shale
