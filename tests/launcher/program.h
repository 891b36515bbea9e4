#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include <fcntl.h>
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
};

inline std::string device_under_test() {
  const char* device = std::getenv("SHALE_TEST_DEVICE");
  return device != nullptr ? device : "cpu";
}

inline Words mpirun(int ranks) {
  return {"mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "120", "-np", std::to_string(ranks)};
}

// `prefix` is what a user would type before the program: variables, a launcher, or nothing.
inline Outcome run_shale(const Words& prefix, const Words& arguments) {
  const Scratch scratch;
  const auto program = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "shale";
  const Words environment{"env", "SHALE_CACHE=" + (scratch / "cache").string(), "HF_HUB_OFFLINE=1",
                          "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                          // Otherwise mpirun takes two seconds to end a job that has failed.
                          "OMPI_MCA_odls_base_sigkill_timeout=0"};
  Words command = environment + prefix + Words{program} + arguments;
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  const auto log = scratch / "log";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv.front(), &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) throw Error("cannot run {}", program.string());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(log)};
}

}  // namespace shale::testing
