#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

// The time that a device spent on each kind of task.
class Profile {
 public:
  // `seconds` is not called before the next `collect`.
  void add(std::string label, std::function<double()> seconds) {
    queued_.emplace_back(std::move(label), std::move(seconds));
  }
  // Call when the device has done all its work.
  void collect();
  // The costliest tasks first.
  std::string table() const;

 private:
  struct Total {
    int64_t calls = 0;
    double seconds = 0;
  };

  std::vector<std::pair<std::string, std::function<double()>>> queued_;
  std::map<std::string, Total> totals_;
};

}  // namespace shale
