#include <algorithm>

#include <shale/data/tokenizer/tokenizer.h>
#include <shale/data/tokenizer/unicode.h>

#include "fuzz/fuzzer.h"
#include "support/scratch.h"

namespace shale::testing {

// A tokenizer.json, a zero byte, and a text.
void fuzz(std::string_view input) {
  static const Scratch folder;
  const size_t file_size = std::min(input.find('\0'), input.size());
  const std::string_view bytes = input.substr(std::min(file_size + 1, input.size()));
  const std::string text = mend_utf8(bytes);
  require(find_invalid_utf8(text) == std::string::npos, "mended text is UTF-8");

  // Loading is the slow part, and mutations of the text leave the file as it was.
  static std::pair<std::string, std::optional<Tokenizer>> loaded;
  if (const std::string_view file = input.substr(0, file_size); !loaded.second || loaded.first != file) {
    loaded = {std::string(file), std::nullopt};
    folder.write("tokenizer.json", file);
    loaded.second = Tokenizer::load(folder.path());
  }
  const Tokenizer& tokenizer = *loaded.second;

  Encoder encoder(tokenizer);
  std::vector<int32_t> ids;
  std::vector<int32_t> remembered;
  std::vector<int64_t> ends;
  require(encoder.encode(text, ids) == encoder.encode(text, remembered, ends), "as much is dropped each time");
  require(ids == remembered && ids.size() == ends.size(), "the tokens are the same each time, with or without ends");
  require(std::ranges::is_sorted(ends), "ends never fall");
  require(ends.empty() || (ends.front() >= 0 && ends.back() <= std::ssize(text)), "ends lie inside the text");
  encoder.encode(text, ids, TextPlace::continues_text);

  for (const char byte : bytes) ids.push_back(static_cast<uint8_t>(byte) - 1);
  require(find_invalid_utf8(tokenizer.decode(ids)) == std::string::npos, "any ids decode to UTF-8");
}

}  // namespace shale::testing
