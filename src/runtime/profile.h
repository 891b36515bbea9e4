#pragma once

#include <map>
#include <string>
#include <vector>

#include <shale/runtime/integers.h>
#include <shale/runtime/stream.h>

namespace shale {

// Where a device's time went.
class Profile {
 public:
  // The trace holds the first so many events; the table counts all.
  static constexpr size_t most_traced = 200'000;

  // `when` is not called before the next `collect`.
  void add(Work kind, std::string label, const char* stream, std::function<Interval()> when) {
    queued_.push_back({kind, std::move(label), stream, std::move(when)});
  }
  // Call when the device has done all its work.
  void collect();

  // Ops, collectives and waits, each with the costliest first.
  std::string table() const;
  // In Chrome's trace event format, with a thread for each stream.
  std::string trace() const;

 private:
  struct Entry {
    Work kind;
    std::string label;
    const char* stream;
    std::function<Interval()> when;
  };
  struct Total {
    int64_t calls = 0;
    double seconds = 0;
  };

  std::vector<Entry> queued_;
  std::map<Work, std::map<std::string, Total>> totals_;
  std::map<std::string, size_t> streams_;
  std::string events_;
  size_t traced_ = 0;
  double origin_ = 0;
};

}  // namespace shale
