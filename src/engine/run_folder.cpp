#include <cmath>

#include <shale/engine/run_folder.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

File open_metrics(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    return File(folder / "metrics.jsonl", File::Mode::update);
  } catch (const std::runtime_error& error) {
    throw InputError("cannot write to output.dir, {}: {}. Choose another folder", folder.string(), error.what());
  }
}

// JSON has no NaN or infinity.
std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

}  // namespace

void RunFolder::check_unused(const Config::Output& output) {
  if (output.overwrite) return;
  for (const char* name : {"metrics.jsonl", "config.yaml", "model"}) {
    std::error_code absent;
    if (!fs::is_empty(output.dir / name, absent) && !absent) {
      throw InputError("{} already holds {}. Choose another output.dir, or set output.overwrite to true to replace it",
                       output.dir.string(), name);
    }
  }
}

RunFolder::RunFolder(const Config::Output& output, std::string config_yaml)
    : folder_(output.dir), config_yaml_(std::move(config_yaml)), metrics_(open_metrics(folder_)) {
  if (!metrics_.try_lock()) {
    throw InputError("another job is writing to {}. Wait for it, or choose another output.dir", folder_.string());
  }
  // Another job may have come and gone since the first look.
  check_unused(output);
}

void RunFolder::append(const StepRecord& record) {
  if (metrics_size_ == 0) {
    write_file(folder_ / "config.yaml", config_yaml_);
    metrics_.resize(0);
  }
  const std::string line =
      fmt::format(R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, "step_seconds": {:.6f}, )"
                  R"("peak_memory_bytes": {}}})"
                  "\n",
                  record.step, json_number(record.loss), json_number(record.grad_norm), record.lr, record.tokens,
                  record.step_seconds, record.peak_memory_bytes);
  metrics_.write(metrics_size_, line);
  metrics_size_ += std::ssize(line);
}

}  // namespace shale
