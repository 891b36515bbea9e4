#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include <shale/runtime/integers.h>

namespace shale {

// The text that a file holds, from start to end.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Fills the start of `buffer`, and returns how much of it: 0 only at the end. A file that is cut short throws.
  virtual size_t read(std::span<char> buffer) = 0;
  // How far into the file that has come.
  virtual int64_t file_offset() const = 0;
};

std::unique_ptr<ByteSource> read_plain(const std::filesystem::path& file);
// These two take several streams in a row, as `cat` joins them.
std::unique_ptr<ByteSource> read_gzip(const std::filesystem::path& file);
std::unique_ptr<ByteSource> read_zstd(const std::filesystem::path& file);
// A JSON line for each row, with only the named columns.
std::unique_ptr<ByteSource> read_parquet(const std::filesystem::path& file, std::span<const std::string> columns);

}  // namespace shale
