#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <shale/data/dataset.h>

namespace shale {

// Where this rank keeps token stores.
std::filesystem::path token_cache_folder(const DatasetOptions& options);

// Everything that decides the contents of a token store.
class StoreInputs {
 public:
  explicit StoreInputs(const DatasetOptions& options);

  const std::vector<std::filesystem::path>& data_files() const { return data_files_; }

  // A hash of the files' contents and the options. It is noted in `cache` beside the files' sizes and times, so files
  // that have not been touched are not read again.
  std::string key(const std::filesystem::path& cache) const;

  // Throws if a file has changed since construction: its tokens would be kept under the key of other contents.
  void check_unchanged() const;

 private:
  struct Input {
    std::filesystem::path file;
    // Changes whenever the file does, unless it was just `fresh`.
    std::string stamp;
    bool fresh;
  };
  static Input examine(const std::filesystem::path& file);

  std::string hash_contents() const;

  std::string settings_;
  std::vector<std::filesystem::path> data_files_;
  std::vector<Input> inputs_;
};

}  // namespace shale
