#pragma once

#include <functional>
#include <vector>

namespace shale {

// What backward must do, in the order in which forward met it.
class Tape {
 public:
  void record(std::function<void()> step) { steps_.push_back(std::move(step)); }

  // Runs the steps in reverse. Each is destroyed as soon as it has run, which frees what it saved.
  void backward() {
    while (!steps_.empty()) {
      const std::function<void()> step = std::move(steps_.back());
      steps_.pop_back();
      step();
    }
  }

 private:
  std::vector<std::function<void()>> steps_;
};

}  // namespace shale
