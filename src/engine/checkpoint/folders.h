#pragma once

#include <filesystem>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

// The checkpoints of a run's folder. A folder named step-N is always whole: it gets that name last and loses it first.
class CheckpointFolders {
 public:
  explicit CheckpointFolders(const std::filesystem::path& run_folder) : root_(run_folder / "checkpoints") {}

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path of(int64_t step) const;
  // The newest first.
  std::vector<int64_t> steps() const;

  // Also clears away what killed jobs left half written or half removed.
  void keep_newest(int64_t count) const;
  // Gives later checkpoints, which are damaged, names under which they are neither used nor removed.
  void set_aside_after(int64_t step) const;

 private:
  void set_aside(int64_t step) const;

  std::filesystem::path root_;
};

}  // namespace shale
