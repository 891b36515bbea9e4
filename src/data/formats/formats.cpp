#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include <glob.h>

#include <shale/data/formats/formats.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

struct Format {
  std::string_view extension;
  ChunkReader (*open)(const fs::path&, RowEncoder&);
};

constexpr std::array formats{Format{".jsonl", open_json_lines}, Format{".ndjson", open_json_lines},
                             Format{".json", open_json_lines}, Format{".txt", open_plain_text},
                             Format{".md", open_plain_text}};

const Format& format_of(const fs::path& file) {
  std::string name = file.filename();
  std::ranges::transform(name, name.begin(), [](uint8_t letter) { return std::tolower(letter); });
  std::string known;
  for (const Format& format : formats) {
    if (name.ends_with(format.extension)) return format;
    known += fmt::format(" {}", format.extension);
  }
  throw InputError("{} is not a known kind of data file; convert or rename it to one of{}", file.native(), known);
}

std::vector<std::string> expand(const std::string& pattern) {
  // A name may hold brackets or stars of its own.
  std::error_code not_a_path;
  if (fs::exists(pattern, not_a_path)) return {pattern};
  if (pattern.find("**") != std::string::npos) {
    throw InputError("{}: ** is not supported; give a pattern for each depth, such as */*.jsonl", pattern);
  }
  // A folder that may not be read must not pass for an empty one.
  const auto is_fault = [](const char* /*folder*/, int code) { return code == ENOENT || code == ENOTDIR ? 0 : 1; };
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, globfree);
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, is_fault, &found);
  if (status == GLOB_NOMATCH) {
    throw InputError("no data file matches {}; relative paths start at {}", pattern, fs::current_path().native());
  }
  if (status != 0) throw InputError("a folder in {} cannot be read; check its permissions", pattern);
  // By bytes, since the order must not depend on the locale.
  std::vector<std::string> names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(names);
  return names;
}

}  // namespace

std::vector<fs::path> find_data_files(std::span<const std::string> patterns) {
  if (patterns.empty()) throw InputError("no data file is given; name a file, a glob or a list of them");
  std::vector<fs::path> files;
  for (const std::string& pattern : patterns) {
    for (const fs::path file : expand(pattern)) {
      if (fs::is_directory(file)) {
        throw InputError("{} is a folder; name its files, as in {}", file.native(), (file / "*.jsonl").native());
      }
      format_of(file);
      files.push_back(file);
    }
  }
  return files;
}

ChunkReader open_data_file(const fs::path& file, RowEncoder& encoder) { return format_of(file).open(file, encoder); }

}  // namespace shale
