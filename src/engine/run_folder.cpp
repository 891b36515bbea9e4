#include <thread>

#include <nlohmann/json.hpp>

#include <shale/engine/checkpoint/folders.h>
#include <shale/engine/run_folder.h>
#include <shale/io/json_fields.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

constexpr auto record_file = "run.json";

bool has_contents(const fs::path& path) {
  std::error_code absent;
  return !fs::is_empty(path, absent) && !absent;
}

bool wait_for_lock(File& file) {
  using namespace std::chrono_literals;
  // The ranks of a job that was just killed take a moment to go.
  for (int attempt = 0; attempt < 30; ++attempt, std::this_thread::sleep_for(100ms)) {
    if (file.try_lock()) return true;
  }
  return false;
}

Settings settings_in(const JsonFields& record, const char* key) {
  const auto members = record.get<JsonFields>(key).members<std::string>();
  return {members.begin(), members.end()};
}

bool starts_from_own_export(const Config& config) {
  std::error_code absent;
  const fs::path result = config.output.export_dir();
  return fs::equivalent(config.model.path, result, absent) || fs::equivalent(config.lora.path, result, absent);
}

}  // namespace

File lock_folder(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    if (File lock(folder / ".lock", File::Mode::update); wait_for_lock(lock)) {
      // The lock may be writable in a folder that is not.
      for (const fs::path& written : {folder, CheckpointFolders(folder).root()}) {
        if (fs::exists(written)) fs::remove(File(written / ".probe", File::Mode::create).path());
      }
      return lock;
    }
  } catch (const std::runtime_error& error) {
    throw InputError("cannot write to output.dir, {}: {}. Choose another folder", folder.string(), error.what());
  }
  throw InputError("another job is using {}. Wait for it, or choose another output.dir", folder.string());
}

void refuse_to_overlook_a_result(const Config& config) {
  const fs::path result = config.output.export_dir();
  if (config.output.dir.empty() || !has_contents(config.output.dir / record_file) || !has_contents(result) ||
      starts_from_own_export(config)) {
    return;
  }
  throw InputError(
      "the run in {} saved no checkpoint, so its result is only in {}. Give that as {}; or, for the untrained "
      "model, choose another output.dir",
      config.output.dir.string(), result.string(),
      has_contents(result / adapter_config_file) ? "lora.path, in place of the other lora keys" : "model.path");
}

RunFolder::RunFolder(const Config& config, Settings identity, int64_t steps)
    : config_(config), folder_(config.output.dir), identity_(std::move(identity)), steps_(steps), start_(examine()) {
  if (start_ == Start::finished) return;
  lock_ = lock_folder(folder_);
  // Another job may have ended since the first look.
  start_ = examine();
}

RunFolder::Start RunFolder::examine() {
  if (starts_from_own_export(config_)) {
    throw InputError("the run starts from {}, which its own export would replace. Choose another output.dir",
                     config_.output.export_dir().string());
  }
  const bool recorded = has_contents(folder_ / record_file);
  const bool resumable = !CheckpointFolders(folder_).steps().empty();
  if (!recorded) {
    // Checkpoints say themselves which run they are of.
    if (resumable) return Start::resume;
    for (const char* name : {Metrics::file_name, "config.yaml", "model"}) {
      if (has_contents(folder_ / name)) return replace_or_refuse(name);
    }
    return Start::afresh;
  }

  const JsonFields record(folder_ / record_file);
  record_ = {settings_in(record, "identity"), settings_in(record, "tuning"), record.get<int64_t>("finished_steps"),
             record.get<bool>("exported")};
  if (const std::string other = differences(record_.identity, identity_); !other.empty()) {
    return replace_or_refuse("a different run" + other);
  }
  if (record_.finished_steps == 0 || (resumable && steps_ > record_.finished_steps)) return Start::resume;

  const bool same = resumable && steps_ == record_.finished_steps && changes().empty();
  if (!same || config_.output.overwrite) {
    return replace_or_refuse(fmt::format("a finished run of {} steps{}{}", record_.finished_steps,
                                         resumable ? "" : ", with no checkpoint to go on from", changes()));
  }
  const bool has_export = record_.exported && has_contents(config_.output.export_dir());
  return has_export || !config_.output.export_model ? Start::finished : Start::resume;
}

RunFolder::Start RunFolder::replace_or_refuse(const std::string& contents) const {
  if (config_.output.overwrite) return Start::afresh;
  throw InputError("{} already holds {}. Choose another output.dir, or set output.overwrite to true to replace it",
                   folder_.string(), contents);
}

Metrics RunFolder::begin(const std::string& config_yaml, int64_t last_step) {
  if (start_ == Start::afresh) CheckpointFolders(folder_).keep_newest(0);
  write({identity_, tuning_of(config_)});
  write_file(folder_ / "config.yaml", config_yaml);
  return {folder_, last_step};
}

void RunFolder::mark_finished() { write({identity_, tuning_of(config_), steps_, config_.output.export_model}); }

void RunFolder::write(const Record& record) const {
  const Json json{{"identity", record.identity},
                  {"tuning", record.tuning},
                  {"finished_steps", record.finished_steps},
                  {"exported", record.exported}};
  write_file(folder_ / record_file, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace shale
