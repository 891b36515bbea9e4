#include <atomic>
#include <csignal>

#include <shale/engine/stop_requests.h>

namespace shale {
namespace {

std::atomic<int> noted_signal = 0;

void note(int signal) {
  struct sigaction action{};
  action.sa_handler = [](int number) { noted_signal = number; };
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

StopRequests::StopRequests(const Config& config) : config_(config) { note(SIGUSR1); }

void StopRequests::note_sigterm_too() { note(SIGTERM); }

std::string StopRequests::reason(double step_seconds, bool look_at_folder) const {
  if (noted_signal != 0) return noted_signal == SIGUSR1 ? "SIGUSR1" : "SIGTERM";
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
  const std::optional<double>& limit = config_.train.time_limit_minutes;
  if (limit && elapsed.count() + step_seconds > *limit * 60) return "train.time_limit_minutes";
  std::error_code unreachable;
  return look_at_folder && std::filesystem::remove(config_.output.dir / "STOP", unreachable) ? "the STOP file" : "";
}

}  // namespace shale
