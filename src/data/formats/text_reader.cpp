#include <algorithm>
#include <utility>

#include <shale/data/formats/text_reader.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/io/text.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

constexpr size_t longest_character = 4;

// Where the last character or line ending starts.
size_t start_of_last(std::string_view bytes) {
  size_t start = bytes.size() - 1;
  while (is_continuation(bytes[start]) && bytes.size() - start < longest_character) --start;
  return bytes.ends_with("\r\n") ? start - 1 : start;
}

}  // namespace

std::string_view TextReader::peek() {
  read_until(chunk_bytes);
  return text_;
}

std::optional<Chunk> TextReader::next(Chunk::Kind kind, const FindEnd& find_end) {
  if (place_.ends_file) return std::nullopt;
  place_.kind = kind;
  // Doubling keeps the search linear when ends are far apart.
  for (int64_t wanted = chunk_bytes; wanted <= max_chunk_bytes; wanted *= 2) {
    read_until(wanted);
    place_.ends_file = at_end_;
    const size_t end = at_end_ ? text_.size() : find_end(text_);
    if (end > 0 || at_end_) return take(end);
  }
  throw InputError("{}:{}: over {} MiB follow without a break; divide the row, or the text", file_.native(),
                   place_.first_line, max_chunk_bytes / mib);
}

void TextReader::read_until(int64_t size) {
  while (std::ssize(text_) < size && !at_end_) read_block();
}

void TextReader::read_block() {
  std::string bytes = undecided_ + std::string(chunk_bytes, '\0');
  size_t filled = undecided_.size();
  while (filled < bytes.size() && !at_end_) {
    const size_t count = bytes_->read(std::span(bytes).subspan(filled));
    filled += count;
    at_end_ = count == 0;
  }
  bytes.resize(filled);
  if (!std::exchange(started_, true)) remove_byte_order_mark(bytes);
  const size_t whole = at_end_ ? bytes.size() : start_of_last(bytes);
  undecided_ = bytes.substr(whole);
  append(std::string_view(bytes).substr(0, whole));
  if (at_end_ && !bytes.empty() && !text_.ends_with('\n')) text_ += '\n';
}

void TextReader::append(std::string_view bytes) {
  const size_t start = text_.size();
  for (size_t cr = bytes.find('\r'); cr != std::string_view::npos; cr = bytes.find('\r')) {
    text_.append(bytes.substr(0, cr)) += '\n';
    bytes.remove_prefix(cr + (bytes.substr(cr).starts_with("\r\n") ? 2 : 1));
  }
  text_ += bytes;

  // Zero is a valid character, but it is the only sign of UTF-16 that has no byte-order mark.
  const std::string_view added = std::string_view(text_).substr(start);
  const size_t fault = std::min(find_invalid_utf8(added), added.find('\0'));
  if (fault == std::string_view::npos) return;
  throw InputError("{}:{}: byte 0x{:02x} is not UTF-8 text; save the file as UTF-8", file_.native(),
                   line_at(start + fault), static_cast<uint8_t>(added[fault]));
}

Chunk TextReader::take(size_t size) {
  place_.file_bytes = bytes_->file_offset() - file_offset_;
  file_offset_ += place_.file_bytes;
  Chunk chunk{.file = file_, .place = place_, .text = text_.substr(0, size), .folder = folder_of(file_)};
  place_.first_line = line_at(size);
  place_.starts_file = false;
  text_.erase(0, size);
  return chunk;
}

int64_t TextReader::line_at(size_t offset) const {
  return place_.first_line + std::count(text_.data(), text_.data() + offset, '\n');
}

}  // namespace shale
