#pragma once

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/scratch.h"

// Starts the real program as a user would. It is found beside the folder of the running test, and mpirun on PATH, so
// that the tests can be carried to another machine.
namespace shale::testing {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Outcome {
  int status;
  std::string output;  // Standard output and standard error together.

  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
    return stream << "exit status " << outcome.status << ":\n" << outcome.output;
  }
};

inline std::string device_under_test() {
  const char* device = std::getenv("SHALE_TEST_DEVICE");
  return device != nullptr ? device : "cpu";
}

inline Words mpirun(int ranks, int most_seconds = 120) {
  return {"mpirun", "--oversubscribe",    "--bind-to", "none", "--timeout", std::to_string(most_seconds),
          "-np",    std::to_string(ranks)};
}

// A program in the background.
class Running {
 public:
  // `prefix` is what a user would type before the program: variables, a launcher, or nothing.
  Running(const Words& prefix, const Words& arguments) {
    const auto program = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "shale";
    const Words environment{"env", "SHALE_CACHE=" + (scratch_ / "cache").string(), "HF_HUB_OFFLINE=1",
                            "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                            // Otherwise mpirun takes two seconds to end a job that has failed.
                            "OMPI_MCA_odls_base_sigkill_timeout=0",
                            // What a killed MPI leaves behind goes with this folder.
                            "TMPDIR=" + scratch_.path().string(),
                            "OMPI_MCA_btl_vader_backing_directory=" + scratch_.path().string()};
    Words command = environment + prefix + Words{program} + arguments;
    std::vector<char*> argv;
    for (std::string& word : command) argv.push_back(word.data());
    argv.push_back(nullptr);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_.c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    const int error = posix_spawnp(&pid_, argv.front(), &files, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) throw Error("cannot run {}", program.string());
  }
  ~Running() {
    if (!ended(WNOHANG)) kill(pid_, SIGTERM);
    ended(0);
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

  pid_t pid() const { return pid_; }
  std::string output() const { return contents_of(log_); }

  // The processes that mpirun has started.
  std::vector<pid_t> ranks() const {
    std::vector<pid_t> children;
    for (const std::filesystem::path& process : std::filesystem::directory_iterator("/proc")) {
      if (contents_of(process / "status").find(fmt::format("\nPPid:\t{}\n", pid_)) == std::string::npos) continue;
      children.push_back(std::stoi(process.filename()));
    }
    return children;
  }

  // False if the program ends first.
  template <class Condition>
  bool runs_until(Condition holds, std::chrono::milliseconds pause = std::chrono::milliseconds(5)) {
    for (; !ended(WNOHANG); std::this_thread::sleep_for(pause)) {
      if (holds()) return true;
    }
    return false;
  }

  bool runs_until_it_says(std::string_view text) {
    return runs_until([&] { return output().find(text) != std::string::npos; });
  }

  Outcome wait() {
    ended(0);
    return {WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_), output()};
  }

 private:
  bool ended(int options) { return ended_ = ended_ || waitpid(pid_, &status_, options) == pid_; }

  Scratch scratch_;
  std::filesystem::path log_ = scratch_ / "log";
  pid_t pid_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

inline Outcome run_shale(const Words& prefix, const Words& arguments) { return Running(prefix, arguments).wait(); }

// Made by tests/reference/generate*.py, with transformers in fp32.
inline const std::filesystem::path reference = "tests/reference";

inline Words train_command(const std::string& family, const std::filesystem::path& output,
                           const Words& overrides = {}) {
  return Words{"train", reference / family / "run.yaml", "output.dir=" + output.string(),
               "train.device=" + device_under_test()} +
         overrides;
}

inline Words lasting(int64_t steps) { return {"train.epochs=null", fmt::format("train.steps={}", steps)}; }

// Gives what the program printed.
inline std::string run_to_success(const Words& prefix, const Words& arguments) {
  const Outcome outcome = run_shale(prefix, arguments);
  if (outcome.status != 0) throw Error("exit status {}:\n{}", outcome.status, outcome.output);
  return outcome.output;
}

inline void train(const std::string& family, int ranks, const std::filesystem::path& output,
                  const Words& overrides = {}) {
  run_to_success(mpirun(ranks), train_command(family, output, overrides));
}

// Runs on two ranks, and gives the one message that must come of it.
inline std::string refusal_of(const Words& arguments) {
  const Outcome outcome = run_shale(mpirun(2), arguments);
  EXPECT_EQ(outcome.status, 2) << outcome.output;
  const std::string_view mark = "shale: error: ";
  const size_t start = outcome.output.find(mark);
  if (start == std::string::npos || start != outcome.output.rfind(mark)) {
    ADD_FAILURE() << "expected exactly one message in:\n" << outcome.output;
    return "";
  }
  return outcome.output.substr(start, outcome.output.find('\n', start) - start);
}

}  // namespace shale::testing
