#include "kernels/emulation/block.h"

#include <array>
#include <cmath>
#include <vector>

#include <ucontext.h>

#include <shale/kernels/cuda/team.h>
#include <shale/runtime/error.h>

namespace shale::testing {

using kernels::cuda::most_block_threads;
using kernels::cuda::warp_size;

class Block {
 public:
  Block(int64_t index, int threads, const std::function<void(EmulatedThread)>& body)
      : index_(index), body_(body), threads_(threads) {
    if (threads > most_block_threads || threads % warp_size != 0) throw Error("a block of {} threads", threads);
    shared_.fill(NAN);
    static std::vector<std::array<std::byte, 64 * kib>> stacks(most_block_threads);
    for (int i = 0; i < threads; ++i) {
      ucontext_t& context = threads_[i].context;
      getcontext(&context);
      context.uc_stack = {stacks[i].data(), 0, stacks[i].size()};
      context.uc_link = &scheduler_;
      makecontext(&context, start_thread, 0);
    }
  }

  void run() {
    running = this;
    for (bool moved = true; moved;) {
      moved = false;
      for (int first = 0; first < std::ssize(threads_); first += warp_size) {
        while (advance_warp(first)) moved = true;
      }
    }
    for (const Thread& thread : threads_) {
      if (!thread.finished) throw Error("a thread of block {} waits for one that will never come", index_);
    }
  }

  int64_t index() const { return index_; }
  float* shared() { return shared_.data(); }

  float exchange(int self, unsigned members, float value, int distance) {
    const int first = self / warp_size * warp_size;
    const int partner = (self % warp_size) ^ distance;
    const int64_t round = ++threads_[self].exchanges;
    threads_[self].offered[round % 2] = value;
    wait_until(self, [=, this] {
      for (int lane = 0; lane < warp_size; ++lane) {
        if ((members >> lane & 1U) != 0 && threads_[first + lane].exchanges < round) return false;
      }
      return true;
    });
    const bool defined = (members >> partner & 1U) != 0 && (members >> (self % warp_size) & 1U) != 0;
    return defined ? threads_[first + partner].offered[round % 2] : NAN;
  }

  void synchronize(int self) {
    const int64_t all_arrived = round_up(++arrivals_, std::ssize(threads_));
    wait_until(self, [=, this] { return arrivals_ >= all_arrived; });
  }

 private:
  struct Thread {
    ucontext_t context;
    std::function<bool()> can_go;
    bool finished = false;
    int64_t exchanges = 0;
    // A partner may be one exchange behind.
    std::array<float, 2> offered{};
  };

  static void start_thread() {
    const int self = running->current_;
    running->body_(EmulatedThread(*running, self));
    running->threads_[self].finished = true;
  }

  bool advance_warp(int first) {
    bool moved = false;
    for (current_ = first; current_ < first + warp_size; ++current_) {
      Thread& thread = threads_[current_];
      if (thread.finished || (thread.can_go && !thread.can_go())) continue;
      swapcontext(&scheduler_, &thread.context);
      moved = true;
    }
    return moved;
  }

  void wait_until(int self, std::function<bool()> ready) {
    if (ready()) return;
    threads_[self].can_go = std::move(ready);
    swapcontext(&threads_[self].context, &scheduler_);
  }

  static inline Block* running = nullptr;

  int64_t index_;
  const std::function<void(EmulatedThread)>& body_;
  std::vector<Thread> threads_;
  ucontext_t scheduler_{};
  int current_ = 0;
  int64_t arrivals_ = 0;
  std::array<float, most_block_threads / warp_size> shared_{};
};

int64_t EmulatedThread::block() const { return block_->index(); }
float EmulatedThread::exchange(unsigned members, float value, int distance) const {
  return block_->exchange(index_, members, value, distance);
}
void EmulatedThread::synchronize_block() const { block_->synchronize(index_); }
float* EmulatedThread::shared() const { return block_->shared(); }

void run_blocks(int64_t blocks, int block_threads, const std::function<void(EmulatedThread)>& body) {
  // Backwards, since nothing may count on the order of blocks.
  for (int64_t block = blocks - 1; block >= 0; --block) Block(block, block_threads, body).run();
}

}  // namespace shale::testing
