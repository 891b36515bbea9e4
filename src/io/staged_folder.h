#pragma once

#include <filesystem>

namespace shale {

// A folder that appears whole or not at all. It is written beside its destination, and removed unless committed. One
// process at a time may stage a destination: what a killed one left behind is cleared away by the next.
class StagedFolder {
 public:
  explicit StagedFolder(std::filesystem::path destination);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  // Where to write.
  const std::filesystem::path& path() const { return staging_; }

  // Puts everything on the disk and renames the folder into place. Only now is an older one replaced.
  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path staging_;
  std::filesystem::path replaced_;
  bool committed_ = false;
};

}  // namespace shale
