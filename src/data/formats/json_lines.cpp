#include <shale/data/formats/formats.h>
#include <shale/data/formats/text_reader.h>

namespace shale {

ChunkReader open_json_lines(const std::filesystem::path& file, RowEncoder& /*encoder*/) {
  const auto after_last_line = [](std::string_view text) { return text.rfind('\n') + 1; };
  return std::bind_front(&TextReader::next,
                         std::make_shared<TextReader>(file, Chunk::Kind::json_rows, after_last_line));
}

}  // namespace shale
