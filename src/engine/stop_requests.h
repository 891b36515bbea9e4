#pragma once

#include <chrono>
#include <string>

#include <shale/engine/config.h>

namespace shale {

// The ways of asking a job to save and stop: SIGUSR1, SIGTERM, a file named STOP, and the time limit.
class StopRequests {
 public:
  // The clock starts, and SIGUSR1 is noted from now until the process ends: a late one must not kill it.
  explicit StopRequests(const Config& config);

  // Until there is something to save, SIGTERM should end the job at once.
  static void note_sigterm_too();

  // Why this rank would stop rather than take another step of that length; empty if it would not. Only one rank need
  // look at the folder. The STOP file is removed, so that the next job goes on.
  std::string reason(double step_seconds, bool look_at_folder) const;

 private:
  const Config& config_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace shale
