#pragma once

#include <shale/data/pictures/picture.h>
#include <shale/data/store/draft.h>
#include <shale/data/store/stamps.h>

// A store's key also follows the contents of its pictures. Which those are is known only once the rows have been read,
// so they are listed in the cache, under the key of everything else.
namespace shale {

// The key of the store for the pictures as they are now. Without a list, or if a picture is gone, it is `key` itself,
// under which only a store without pictures is ever kept.
std::string key_with_pictures(const std::filesystem::path& cache, const std::string& key);

class PictureListWriter {
 public:
  // No picture may have been read yet.
  PictureListWriter(const std::filesystem::path& cache, const std::string& key);

  void add(const PictureFile& picture);
  // Returns the store's key.
  std::string publish();

 private:
  std::filesystem::path file_;
  Draft list_;
  std::string key_;
  std::string stamps_;
  std::time_t started_ = std::time(nullptr);
  bool settled_ = true;
};

}  // namespace shale
