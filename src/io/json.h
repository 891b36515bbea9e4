#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include <shale/runtime/integers.h>

namespace shale {

// Objects keep the file's order. Parsing one takes linear time, but so does looking up or adding a single key: walk a
// large object, such as a vocabulary, with items(). To use a value, include <nlohmann/json.hpp>.
using Json = nlohmann::ordered_json;

constexpr int64_t max_json_bytes = 128 * mib;
constexpr int max_json_depth = 128;

// Reads JSON as Python writes it, NaN and Infinity included, with or without a byte-order mark. A key given twice with
// different values is refused. Faults are InputErrors that start "where:line:", the text starting at `first_line`.
Json parse_json(std::string_view text, std::string_view where, int64_t first_line = 1);
Json read_json(const std::filesystem::path& file);

// `text`, which must be UTF-8, as a JSON string with its quotes.
std::string quote_json(std::string_view text);

}  // namespace shale
