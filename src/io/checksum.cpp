#include <fmt/format.h>
#include <xxhash.h>

#include <shale/io/checksum.h>

namespace shale {

std::string checksum_of(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace shale
