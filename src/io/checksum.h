#pragma once

#include <span>
#include <string>
#include <string_view>

namespace shale {

constexpr size_t checksum_length = 16;

// XXH3's 64 bits, in hexadecimal.
std::string checksum_of(std::span<const std::byte> bytes);
inline std::string checksum_of(std::string_view text) { return checksum_of(std::as_bytes(std::span(text))); }

}  // namespace shale
