#include <algorithm>

#include <nlohmann/json.hpp>

#include <shale/data/formats/formats.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

constexpr std::string_view white_space = " \t\n";

// Finds the rows of a JSON array without parsing them. It blanks the outer brackets and marks the commas between them.
class ArrayReader {
 public:
  explicit ArrayReader(std::shared_ptr<TextReader> text) : text_(std::move(text)) {}

  std::optional<Chunk> operator()() {
    std::optional<Chunk> chunk =
        text_->next(Chunk::Kind::json_items, [](std::string_view text) { return text.size(); });
    if (!chunk) return std::nullopt;
    mark_rows(*chunk);
    const size_t whole = depth_ == 0 ? chunk->text.size() : chunk->text.rfind(Chunk::item_end) + 1;
    std::string rest = chunk->text.substr(whole);
    chunk->text.resize(whole);
    chunk->place.first_line = line_;
    if (whole > 0) chunk->text.insert(0, std::exchange(unfinished_, {}));
    unfinished_ += rest;
    line_ += std::ranges::count(chunk->text, '\n');

    if (std::ssize(unfinished_) > TextReader::max_chunk_bytes) {
      throw InputError("{}:{}: a row goes on for over {} MiB; close it, or divide it", chunk->file, line_,
                       TextReader::max_chunk_bytes / mib);
    }
    if (chunk->place.ends_file && depth_ > 0) {
      if (unfinished_.find_first_not_of(white_space) != std::string::npos) parse_json(unfinished_, chunk->file, line_);
      throw InputError("{}:{}: the array has no closing ]; the file may be cut short", chunk->file, line_);
    }
    return chunk;
  }

 private:
  void mark_rows(Chunk& chunk) {
    int64_t line = chunk.place.first_line;
    for (char& byte : chunk.text) {
      if (byte == '\n') {
        ++line;
        in_string_ = escaped_ = false;
      } else if (in_string_) {
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
      } else if (byte != ' ' && byte != '\t' && closed_) {
        throw InputError("{}:{}: more follows the end of the array; give one array of rows, or one object a line",
                         chunk.file, line);
      } else if (byte == '"') {
        in_string_ = true;
      } else if (byte == '[' || byte == '{') {
        if (depth_++ == 0) byte = ' ';
      } else if (depth_ == 1 && (byte == ',' || byte == ']')) {
        closed_ = byte == ']';
        depth_ = closed_ ? 0 : 1;
        byte = Chunk::item_end;
      } else if (depth_ > 1 && (byte == ']' || byte == '}')) {
        --depth_;
      }
    }
  }

  std::shared_ptr<TextReader> text_;
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool closed_ = false;
  // The start of a row, and its line.
  std::string unfinished_;
  int64_t line_ = 1;
};

}  // namespace

ChunkReader open_json_rows(std::shared_ptr<TextReader> text, RowEncoder& /*encoder*/) {
  const std::string_view start = text->peek();
  const size_t first = start.find_first_not_of(white_space);
  if (first != std::string_view::npos && start[first] == '[') return ArrayReader(std::move(text));
  return [text] {
    return text->next(Chunk::Kind::json_lines, [](std::string_view lines) { return lines.rfind('\n') + 1; });
  };
}

}  // namespace shale
