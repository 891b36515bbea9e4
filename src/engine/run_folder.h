#pragma once

#include <shale/engine/metrics.h>
#include <shale/engine/run_identity.h>

namespace shale {

// Makes the folder, and keeps other jobs out of it while the result lives.
File lock_folder(const std::filesystem::path& folder);

// For commands that found no checkpoint, and would take the untrained model for the result of a run that saved none.
void refuse_to_overlook_a_result(const Config& config);

// output.dir, as rank 0 sees it. Nothing in it changes before `begin`, so a job that fails to start costs no earlier
// result.
class RunFolder {
 public:
  enum class Start : uint8_t { afresh, resume, finished };

  // Makes the folder and keeps other jobs out of it. Throws if it holds results that this job may not replace.
  RunFolder(const Config& config, Settings identity, int64_t steps);

  Start start() const { return start_; }
  // The settings that differ from those of the job that is resumed.
  std::string changes() const { return differences(record_.tuning, tuning_of(config_)); }

  // Removes what this job replaces: all of another run, or this run's metrics after `last_step`.
  Metrics begin(const std::string& config_yaml, int64_t last_step);
  void mark_finished();

 private:
  // run.json
  struct Record {
    Settings identity;
    Settings tuning;
    // 0 while the run is unfinished.
    int64_t finished_steps = 0;
    bool exported = false;
  };

  Start examine();
  Start replace_or_refuse(const std::string& contents) const;
  void write(const Record& record) const;

  const Config& config_;
  std::filesystem::path folder_;
  Settings identity_;
  int64_t steps_;
  Record record_;
  Start start_;
  std::optional<File> lock_;
};

}  // namespace shale
