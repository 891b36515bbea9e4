#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <shale/nn/recompute.h>
#include <shale/runtime/tensor.h>

namespace shale {

// What the random draws of a pass follow from.
struct Noise {
  uint64_t key = 0;
  // For each token, its place among those of the whole step, which is the same in any layout. None if the model
  // draws nothing.
  Tensor tokens;
  // Differs from rank to rank and from pass to pass, for rows that have no such places.
  uint64_t pass_key = 0;
};

// What backward must do, in the order in which forward met it. Ops that are given a tape are training.
class Tape {
 public:
  explicit Tape(Recompute recompute = Recompute::none, Noise noise = {})
      : recompute_(recompute), noise_(std::move(noise)) {}

  Recompute recompute() const { return recompute_; }
  const Noise& noise() const { return noise_; }

  bool records() const { return records_; }
  bool replays() const { return replays_; }

  // For ops whose work backward will do again, and for doing it again. Both give the same random draws as this.
  Tape forgetful() const { return {Recompute::none, noise_, false, replays_}; }
  Tape replaying() const { return {Recompute::none, noise_, true, true}; }
  // For ops on other rows than this tape's.
  Tape for_rows(Tensor tokens) const {
    return {recompute_, {noise_.key, std::move(tokens), noise_.pass_key}, records_, replays_};
  }
  // The same, in place. Returns the places so far.
  Tensor swap_rows(Tensor tokens) { return std::exchange(noise_.tokens, std::move(tokens)); }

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
  Tape(Recompute recompute, Noise noise, bool records, bool replays)
      : recompute_(recompute), noise_(std::move(noise)), records_(records), replays_(replays) {}

  Recompute recompute_;
  Noise noise_;
  bool records_ = true;
  bool replays_ = false;
  std::vector<std::function<void()>> steps_;
};

}  // namespace shale
