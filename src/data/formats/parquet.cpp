// Arrow brings its own C++ library, curl and OpenSSL, which must not meet Shale's in one process. So the program
// shale-parquet reads the file, and this is the other end of its pipe.
#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shale/data/formats/byte_source.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// The end to read and the end to write.
std::pair<Stream, Stream> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  // With room to run ahead, the reader works while rows are tokenized.
  fcntl(ends[0], F_SETPIPE_SZ, mib);
  return {Stream(fdopen(ends[0], "r"), std::fclose), Stream(fdopen(ends[1], "w"), std::fclose)};
}

fs::path reader_program() {
  const char* chosen = std::getenv("SHALE_PARQUET");
  if (chosen != nullptr) return chosen;
  // This code is in the program, whose name may not be a path, or in the library.
  Dl_info unused{};
  link_map* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&reader_program), &unused, reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP);
  const fs::path folder = fs::canonical(*self->l_name != '\0' ? self->l_name : "/proc/self/exe").parent_path();
  const fs::path installed = folder.parent_path() / "bin/shale-parquet";
  return fs::exists(installed) ? installed : folder / "shale-parquet";
}

class Parquet : public ByteSource {
 public:
  Parquet(const fs::path& file, std::span<const std::string> columns)
      : file_(file), size_(static_cast<double>(fs::file_size(file))) {
    std::vector<std::string> command{reader_program(), file};
    command.insert(command.end(), columns.begin(), columns.end());
    start(command);
    if (std::fscanf(output_.get(), "%lf\n", &rows_) != 1) finish();
  }
  ~Parquet() override {
    if (child_ == 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  size_t read(std::span<char> buffer) override {
    if (child_ == 0) return 0;
    const size_t count = std::fread(buffer.data(), 1, buffer.size(), output_.get());
    rows_read_ += static_cast<double>(std::ranges::count(buffer.first(count), '\n'));
    if (std::feof(output_.get()) != 0) finish();
    if (count == 0 && child_ != 0) throw Error("cannot read the rows of {} from their pipe", file_.native());
    return count;
  }
  int64_t file_offset() const override { return static_cast<int64_t>(size_ * rows_read_ / std::max(rows_, 1.0)); }

 private:
  void start(std::vector<std::string>& command) {
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
    auto [output, its_output] = make_pipe();
    auto [errors, its_errors] = make_pipe();
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, fileno(its_output.get()), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, fileno(its_errors.get()), STDERR_FILENO);
    const int code = posix_spawn(&child_, arguments.front(), &files, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    if (code != 0) {
      throw InputError(
          "{}: Parquet needs the program {} ({}). Run `scripts/install-deps parquet`, which takes Arrow from "
          "conda-forge, and build again; or convert the file to JSONL",
          file_.native(), command.front(), std::generic_category().message(code));
    }
    output_ = std::move(output);
    errors_ = std::move(errors);
  }

  void finish() {
    std::string message(kib, '\0');
    message.resize(std::fread(message.data(), 1, message.size(), errors_.get()));
    message.erase(std::min(message.find('\n'), message.size()));
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 2) {
      throw InputError("{} cannot be read as Parquet: {:?}; download or write it again", file_.native(), message);
    }
    if (status != 0 || rows_read_ != rows_) {
      throw Error("{} failed on {} after {} rows: {:?}", reader_program().native(), file_.native(), rows_read_,
                  message);
    }
  }

  fs::path file_;
  double size_;
  double rows_ = -1;
  double rows_read_ = 0;
  pid_t child_ = 0;
  Stream output_{nullptr, std::fclose};
  Stream errors_{nullptr, std::fclose};
};

}  // namespace

std::unique_ptr<ByteSource> read_parquet(const fs::path& file, std::span<const std::string> columns) {
  return std::make_unique<Parquet>(file, columns);
}

}  // namespace shale
