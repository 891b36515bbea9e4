#include <algorithm>

#include <fmt/core.h>

#include <shale/runtime/profile.h>

namespace shale {

void Profile::collect() {
  for (const auto& [label, seconds] : queued_) {
    Total& total = totals_[label];
    total.calls += 1;
    total.seconds += seconds();
  }
  queued_.clear();
}

std::string Profile::table() const {
  constexpr size_t most_rows = 48;
  std::vector<std::pair<std::string, Total>> rows(totals_.begin(), totals_.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  double all = 0;
  for (const auto& [label, total] : rows) all += total.seconds;
  rows.resize(std::min(rows.size(), most_rows));

  std::string text = fmt::format("{:<44}{:>8}{:>11}{:>12}{:>8}\n", "task", "calls", "total ms", "us a call", "share");
  for (const auto& [label, total] : rows) {
    text += fmt::format("{:<44}{:>8}{:>11.2f}{:>12.1f}{:>7.1f}%\n", label, total.calls, total.seconds * 1e3,
                        total.seconds * 1e6 / static_cast<double>(total.calls), 100 * total.seconds / all);
  }
  return text + fmt::format("{:<44}{:>19.2f}\n", "all tasks, on all streams", all * 1e3);
}

}  // namespace shale
