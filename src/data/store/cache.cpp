#include <algorithm>
#include <cstdlib>
#include <ctime>

#include <sys/stat.h>
#include <xxhash.h>

#include <shale/data/formats/formats.h>
#include <shale/data/progress.h>
#include <shale/data/store/cache.h>
#include <shale/io/file.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

// Raise this whenever the same inputs would give another store.
constexpr int store_version = 4;

// The files of a model that have a say in its tokens.
constexpr std::array model_files{"tokenizer.json", "tokenizer_config.json", "config.json"};

// File times are coarse: a file changed this recently may change again and keep its time.
constexpr std::time_t fresh_seconds = 2;

constexpr size_t hash_digits = 32;

std::string hash(std::string_view bytes) {
  const XXH128_hash_t bits = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", bits.high64, bits.low64);
}

// A note is a key and the key's own hash, so that a damaged one is not believed.
std::optional<std::string> read_note(const fs::path& note) {
  try {
    const std::string text = read_file(note, 2 * hash_digits);
    const std::string key = text.substr(0, hash_digits);
    if (text == key + hash(key)) return key;
  } catch (const Error&) {
    // There is none yet.
  }
  return std::nullopt;
}

void write_note(const fs::path& note, const std::string& key) {
  try {
    fs::create_directories(note.parent_path());
    write_file(note, key + hash(key));
  } catch (const std::runtime_error&) {
    // A note only saves time, and a cache that cannot be written may still hold the store.
  }
}

std::string chat_fingerprint(const DatasetOptions& options) {
  try {
    return ChatTemplate::load(options.model_folder, options.chat).fingerprint();
  } catch (const InputError&) {
    if (!options.chat.name_or_file.empty() || options.chat.variables_json != ChatOptions().variables_json) throw;
    // Text needs no template, and a conversation will meet the same fault.
    return "";
  }
}

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path default_cache_folder() {
  if (fs::path folder = from_environment("SHALE_CACHE"); !folder.empty()) return folder;
  if (const fs::path caches = from_environment("XDG_CACHE_HOME"); !caches.empty()) return caches / "shale";
  if (const fs::path home = from_environment("HOME"); !home.empty()) return home / ".cache" / "shale";
  throw InputError("HOME is not set; set SHALE_CACHE to a folder where tokens can be kept");
}

}  // namespace

fs::path token_cache_folder(const DatasetOptions& options) {
  return (options.cache_folder.empty() ? default_cache_folder() : options.cache_folder) / "tokens";
}

StoreInputs::StoreInputs(const DatasetOptions& options)
    : settings_(fmt::format("{} {} {} {} {}", store_version, options.seq_len, options.vocab_size, options.pack,
                            options.held_out_share)),
      data_files_(find_data_files(options.files)) {
  for (const auto& [field, column] : options.columns) settings_ += fmt::format(" {}={:?}", field, column);
  settings_ += ' ' + hash(chat_fingerprint(options));
  for (const fs::path& file : data_files_) {
    settings_ += ' ' + extensions_of(file);
    inputs_.push_back(examine(file));
  }
  for (const char* name : model_files) {
    if (!fs::exists(options.model_folder / name)) continue;
    settings_ += fmt::format(" {}", name);
    inputs_.push_back(examine(options.model_folder / name));
  }
}

StoreInputs::Input StoreInputs::examine(const fs::path& file) {
  const int64_t size = File(file).size();
  // The time of the last change, unlike that of the last write, cannot be set back.
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) throw InputError("{} was removed while it was read", file.native());
  return {.file = file,
          .stamp =
              fmt::format("{} {} {} {}.{} {}.{}", fs::absolute(file).native(), size, status.st_ino,
                          status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec),
          .fresh = std::time(nullptr) - status.st_ctim.tv_sec <= fresh_seconds};
}

std::string StoreInputs::key(const fs::path& cache) const {
  std::string stamps = settings_;
  for (const Input& input : inputs_) stamps += '\n' + input.stamp;
  const fs::path note = cache / (hash(stamps) + ".key");
  if (const std::optional<std::string> known = read_note(note)) return *known;

  const std::string key = hash_contents();
  check_unchanged();
  if (std::ranges::none_of(inputs_, &Input::fresh)) write_note(note, key);
  return key;
}

std::string StoreInputs::hash_contents() const {
  Progress progress("reading", data_files_);
  std::string key = hash(settings_);
  for (const Input& input : inputs_) {
    const File file(input.file);
    const int64_t size = file.size();
    key = hash(key + std::to_string(size));
    for (int64_t at = 0; at < size; at += mib) {
      const std::string block = file.read(at, smaller(mib, size - at));
      key = hash(key + hash(block));
      progress.advance(std::ssize(block));
    }
  }
  return key;
}

void StoreInputs::check_unchanged() const {
  for (const Input& input : inputs_) {
    if (examine(input.file).stamp == input.stamp) continue;
    throw InputError("{} changed while it was read; start again once it is complete", input.file.native());
  }
}

}  // namespace shale
