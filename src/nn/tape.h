#pragma once

#include <functional>
#include <vector>

#include <shale/nn/recompute.h>
#include <shale/runtime/tensor.h>

namespace shale {

// What the random draws of a pass follow from.
struct Noise {
  uint64_t key = 0;
  // For each token, its place among those of the whole step, which is the same in any layout.
  Tensor tokens;
};

// What backward must do, in the order in which forward met it. Ops that are given a tape are training.
class Tape {
 public:
  explicit Tape(Recompute recompute = Recompute::none, Noise noise = {})
      : recompute_(recompute), noise_(std::move(noise)) {}

  Recompute recompute() const { return recompute_; }
  const Noise& noise() const { return noise_; }

  // Both give the same random draws as this tape. The second saves nothing.
  Tape nested() const { return Tape(Recompute::none, noise_); }
  Tape forgetful() const {
    Tape tape = nested();
    tape.records_ = false;
    return tape;
  }

  void record(std::function<void()> step) {
    if (records_) steps_.push_back(std::move(step));
  }

  // Runs the steps in reverse. Each is destroyed as soon as it has run, which frees what it saved.
  void backward() {
    while (!steps_.empty()) {
      const std::function<void()> step = std::move(steps_.back());
      steps_.pop_back();
      step();
    }
  }

 private:
  Recompute recompute_;
  Noise noise_;
  bool records_ = true;
  std::vector<std::function<void()>> steps_;
};

}  // namespace shale
