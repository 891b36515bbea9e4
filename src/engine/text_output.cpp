#include <shale/data/tokenizer/unicode.h>
#include <shale/engine/text_output.h>
#include <shale/runtime/error.h>

namespace shale {

namespace fs = std::filesystem;

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    const bool control = (code < 0x20 && code != '\t' && code != '\n') || (code >= 0x7f && code < 0xa0);
    shown += control ? fmt::format("\\x{:02x}", static_cast<unsigned>(code)) : text.substr(0, size);
    text.remove_prefix(size);
  }
  return shown;
}

void check_output_file(const fs::path& file, bool overwrite) {
  const fs::file_status status = fs::symlink_status(file);
  if (!file.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    throw InputError("{} is not a regular file; give --output the name of one", file.native());
  }
  if (fs::exists(status) && !overwrite) {
    throw InputError("{} already exists; choose another --output, or add --overwrite", file.native());
  }
  if (!fs::is_directory(fs::absolute(file).parent_path())) {
    throw InputError("there is no folder {}; make it, or choose another --output", file.parent_path().native());
  }
}

}  // namespace shale
