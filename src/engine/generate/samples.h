#pragma once

#include <optional>

#include <shale/engine/generate/speaker.h>

namespace shale {

// The answers to generate.prompts, during training. Both calls are collective.
class Samples {
 public:
  explicit Samples(Job& job);

  void show(int64_t step);

 private:
  Job& job_;
  // None if there are no prompts.
  std::optional<Speaker> speaker_;
  std::vector<Row> prompts_;
};

}  // namespace shale
