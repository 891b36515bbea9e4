#pragma once

#include <shale/data/formats/chunk.h>
#include <shale/io/file.h>

namespace shale {

// Streams a UTF-8 file as chunks. A byte-order mark is dropped, and "\r\n" and '\r' become '\n'.
class TextReader {
 public:
  static constexpr int64_t chunk_bytes = 64 * kib;
  // The most text that may go by without a place to end a chunk.
  static constexpr int64_t max_chunk_bytes = 64 * mib;

  // A late place in the text where a chunk may end, or 0 if there is none.
  using FindEnd = std::function<size_t(std::string_view)>;

  TextReader(const std::filesystem::path& file, Chunk::Kind kind, FindEnd find_end);

  // Even an empty file has one chunk.
  std::optional<Chunk> next();

 private:
  bool at_end() const { return offset_ == size_; }
  void read_block();
  void append(std::string_view bytes);
  Chunk take(size_t size);
  int64_t line_at(size_t offset) const;

  File file_;
  FindEnd find_end_;
  int64_t size_;
  int64_t offset_ = 0;
  // The last bytes read, if the next block may complete them.
  std::string undecided_;
  // What has been checked and not yet handed out, and where it lies.
  std::string text_;
  Chunk::Place place_;
};

}  // namespace shale
