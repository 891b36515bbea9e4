#pragma once

#include <shale/engine/config.h>
#include <shale/io/file.h>

namespace shale {

struct StepRecord {
  int64_t step;
  double loss;
  double grad_norm;
  double lr;
  int64_t tokens;
  double step_seconds;
  int64_t peak_memory_bytes;
};

// output.dir, as rank 0 sees it. Nothing in it changes until the first step is done, so a run that fails to start
// costs no earlier result.
class RunFolder {
 public:
  // Throws if the folder holds a result that may not be replaced. It touches nothing.
  static void check_unused(const Config::Output& output);

  // Makes the folder, and keeps other jobs out of it.
  RunFolder(const Config::Output& output, std::string config_yaml);

  void append(const StepRecord& record);

 private:
  std::filesystem::path folder_;
  std::string config_yaml_;
  File metrics_;
  int64_t metrics_size_ = 0;
};

}  // namespace shale
