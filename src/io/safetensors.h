#pragma once

#include <span>
#include <string>
#include <vector>

#include <shale/io/file.h>
#include <shale/runtime/dtype.h>

// The header of one safetensors file.
namespace shale {

struct StoredTensor {
  std::string name;
  DType dtype;  // u8 for every format that has no DType of its own, such as I64 or BOOL.
  std::vector<int64_t> shape;

  int64_t elements() const;
};

struct HeaderEntry {
  StoredTensor tensor;
  std::string format;  // The dtype as the file spells it.
  int64_t offset;      // From the start of the file.
  int64_t bytes;
};

// The format's own limit.
constexpr int64_t max_header_bytes = 100'000'000;

// The file's tensors in the order of their bytes, having checked that they cover the file exactly.
std::vector<HeaderEntry> read_safetensors_header(const File& file);

struct Header {
  std::string bytes;             // The start of the file.
  std::vector<int64_t> offsets;  // From the start of the file, for each tensor in the order given.
};
Header make_safetensors_header(std::span<const StoredTensor> tensors);

}  // namespace shale
