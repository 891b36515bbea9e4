#pragma once

#include <memory>

#include <shale/data/row.h>
#include <shale/engine/config.h>
#include <shale/runtime/world.h>

// All are collective. The commands use the run's newest checkpoint, or else model.path and lora.path.
namespace shale {

class Job;
class Speaker;

struct GenerateOptions {
  // Either these three,
  std::filesystem::path prompts;
  std::filesystem::path output;
  bool overwrite = false;
  // or these.
  std::string prompt;
  std::vector<std::string> images;
  bool raw = false;
};

void answer_prompts(const Config& config, const GenerateOptions& options, const World& world);

// With the terminal of rank 0.
void chat(const Config& config, const std::string& system_prompt, const World& world);

// The answers to generate.prompts, during training.
class Samples {
 public:
  explicit Samples(Job& job);
  ~Samples();

  void show(int64_t step);

 private:
  Job& job_;
  std::unique_ptr<Speaker> speaker_;
  std::vector<Row> prompts_;
};

}  // namespace shale
