#pragma once

#include <span>
#include <vector>

#include <shale/data/formats/chunk.h>
#include <shale/data/row_encoder.h>

namespace shale {

// The files that paths and globs name, each glob's in the order of their names. All are of a known format.
std::vector<std::filesystem::path> find_data_files(std::span<const std::string> patterns);

// Reads a file as its extension says. `encoder` must outlive the reader, and is used only during calls of it.
ChunkReader open_data_file(const std::filesystem::path& file, RowEncoder& encoder);

// The formats. A new one is a function like these, and a row in the table of formats.cpp.
ChunkReader open_json_lines(const std::filesystem::path& file, RowEncoder& encoder);
ChunkReader open_plain_text(const std::filesystem::path& file, RowEncoder& encoder);

}  // namespace shale
