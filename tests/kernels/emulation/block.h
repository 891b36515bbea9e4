#pragma once

#include <cstdint>
#include <functional>

namespace shale::testing {

class Block;

// What kernels/cuda/team.h asks of a GPU thread.
class EmulatedThread {
 public:
  EmulatedThread(Block& block, int index) : block_(&block), index_(index) {}

  int index() const { return index_; }
  int64_t block() const;
  float exchange(unsigned members, float value, int distance) const;
  void synchronize_block() const;
  float* shared() const;

 private:
  Block* block_;
  int index_;
};

// Runs the threads of each block as coroutines. Each warp goes as far ahead of the others as barriers allow, so a
// missing barrier gives a wrong result; threads that wait for one that has left are an Error.
void run_blocks(int64_t blocks, int block_threads, const std::function<void(EmulatedThread)>& body);

}  // namespace shale::testing
