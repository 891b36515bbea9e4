#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <shale/runtime/profile.h>

namespace shale {
namespace {

const char* name_of(Work kind) { return std::array{"op", "collective", "wait"}.at(static_cast<size_t>(kind)); }

}  // namespace

void Stream::profiled(Work kind, std::string label, const std::function<void()>& queue_work) {
  profile_ == nullptr ? queue_work() : profile_->add(kind, std::move(label), name_, timed(queue_work));
}

void Profile::collect() {
  for (const auto& [kind, label, stream, when] : queued_) {
    const auto [start, length] = when();
    Total& total = totals_[kind][label];
    total.calls += 1;
    total.seconds += length;
    if (traced_ == most_traced) continue;
    if (traced_++ == 0) origin_ = start;
    events_ += fmt::format(
        R"(,{}{{"name": "{}", "cat": "{}", "ph": "X", "pid": 0, "tid": {}, "ts": {:.1f}, "dur": {:.1f}}})", '\n', label,
        name_of(kind), streams_.emplace(stream, streams_.size()).first->second, (start - origin_) * 1e6, length * 1e6);
  }
  queued_.clear();
}

std::string Profile::table() const {
  constexpr size_t most_rows = 40;
  std::string text;
  for (const auto& [kind, totals] : totals_) {
    std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
    std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
    Total all;
    Total gemms;
    for (const auto& [label, total] : rows) {
      all = {all.calls + total.calls, all.seconds + total.seconds};
      if (label.starts_with("gemm ")) gemms = {gemms.calls + total.calls, gemms.seconds + total.seconds};
    }
    rows.resize(std::min(rows.size(), most_rows));
    if (gemms.calls > 0) rows.emplace_back("all GEMMs", gemms);
    rows.emplace_back(fmt::format("all {}s", name_of(kind)), all);

    text += fmt::format("{:<44}{:>8}{:>11}{:>12}{:>8}\n", name_of(kind), "calls", "total ms", "us a call", "share");
    for (const auto& [label, total] : rows) {
      text += fmt::format("{:<44}{:>8}{:>11.2f}{:>12.1f}{:>7.1f}%\n", label, total.calls, total.seconds * 1e3,
                          total.seconds * 1e6 / static_cast<double>(total.calls), 100 * total.seconds / all.seconds);
    }
    text += '\n';
  }
  return text;
}

std::string Profile::trace() const {
  std::string text = R"({"traceEvents": [{"name": "process_name", "ph": "M", "pid": 0, "args": {"name": "rank 0"}})";
  for (const auto& [name, number] : streams_) {
    text += fmt::format(R"(, {{"name": "thread_name", "ph": "M", "pid": 0, "tid": {}, "args": {{"name": "{}"}}}})",
                        number, name);
  }
  return text + events_ + "\n]}\n";
}

}  // namespace shale
