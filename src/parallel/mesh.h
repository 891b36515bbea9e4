#pragma once

#include <shale/runtime/communicator.h>

namespace shale {

// The ranks as a grid. Neighbours, which tend to share a host, divide one copy of the model among them.
class Mesh {
 public:
  // Collective. Throws, with the numbers that would do, unless `replicas` divides the ranks.
  Mesh(Communicator& all, int64_t replicas);
  static void check(int64_t ranks, int64_t replicas);

  Communicator& all() const { return all_; }
  // The ranks of this copy.
  Communicator& shards() const { return shards_ ? *shards_ : all_; }
  // The ranks that hold the same shards as this one.
  Communicator& replicas() const { return replicas_ ? *replicas_ : all_; }
  int64_t bytes_sent() const;

 private:
  Communicator& all_;
  // Null where that would be all ranks.
  std::unique_ptr<Communicator> shards_;
  std::unique_ptr<Communicator> replicas_;
};

}  // namespace shale
