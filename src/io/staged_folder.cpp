#include <shale/io/file.h>
#include <shale/io/staged_folder.h>
#include <shale/runtime/error.h>

namespace shale {

namespace fs = std::filesystem;

StagedFolder::StagedFolder(fs::path destination) : destination_(std::move(destination)) {
  // Through a link, the folder is staged on the disk where it will stay.
  destination_ = fs::weakly_canonical(fs::absolute(destination_));
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  if (fs::exists(destination_) && !fs::is_directory(destination_)) {
    throw InputError("cannot write the folder {}: a file has that name", destination_.native());
  }
  const fs::path parent = destination_.parent_path();
  staging_ = parent / fmt::format(".{}.partial", destination_.filename().native());
  replaced_ = parent / fmt::format(".{}.replaced", destination_.filename().native());

  // A process that was killed between the two renames of commit() left the older folder aside.
  if (fs::exists(replaced_) && !fs::exists(destination_)) fs::rename(replaced_, destination_);
  fs::remove_all(replaced_);
  fs::remove_all(staging_);
  fs::create_directories(staging_);
}

StagedFolder::~StagedFolder() {
  std::error_code cleared_next_time;
  if (!committed_) fs::remove_all(staging_, cleared_next_time);
}

void StagedFolder::commit() {
  for (const fs::path& entry : fs::recursive_directory_iterator(staging_)) sync_path(entry);
  sync_path(staging_);
  committed_ = true;

  // Exchanging the two in one call is not possible on NFS or Lustre.
  std::error_code error;
  if (fs::exists(destination_)) fs::rename(destination_, replaced_, error);
  if (!error) fs::rename(staging_, destination_, error);
  if (error) {
    throw Error("cannot replace {}: {}; the new folder is complete, so move it from {}", destination_.native(),
                error.message(), staging_.native());
  }
  sync_path(destination_.parent_path());
  std::error_code cleared_next_time;
  fs::remove_all(replaced_, cleared_next_time);
}

}  // namespace shale
