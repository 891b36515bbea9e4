#pragma once

#include <string>

#include <shale/io/file.h>
#include <shale/io/hub/http.h>
#include <shale/io/model_files.h>

namespace shale {

// Files of one commit.
struct Snapshot {
  std::string commit;
  FileNames files;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  std::string checksum;  // SHA-256 of a large file, git's SHA-1 of a small one; also its name in the cache.
  int64_t size;
};

bool is_commit(std::string_view text);

// A model's repository on the hub. What the server says is checked before it is returned. Requests are tried again
// after a TransientError; a refusal is an InputError.
class RemoteRepository {
 public:
  RemoteRepository(HubId id, const HubSettings& settings);

  // Every file of the commit that the id's revision names now.
  Snapshot list(int attempts);
  RemoteFile describe(const std::string& commit, const std::string& name);
  // Completes `partial`, going on from what it holds, and verifies it.
  void download(const RemoteFile& file, File& partial);

 private:
  std::string path_of(const std::string& commit, const std::string& name) const;
  void check(const HttpResponse& response, std::string_view subject) const;
  void retry(int attempts, const std::function<void()>& request, const std::function<int64_t()>& progress = {}) const;

  HubId id_;
  HubSettings settings_;
  HttpClient http_;
};

}  // namespace shale
