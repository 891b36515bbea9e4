#pragma once

#include <deque>

#include <shale/runtime/cpu/host_stream.h>

namespace shale::testing {

// Does its work at one of the extremes that a GPU's stream could: as late as the events allow, or at once. Mixing the
// two kinds makes any missing wait change the order of two pieces of work.
class DeferredStream final : public HostStream {
 public:
  explicit DeferredStream(bool lazy) : lazy_(lazy) {}

  void enqueue(std::function<void()> work) override {
    queue_.push_back(std::move(work));
    if (!lazy_) synchronize();
  }
  Event record() override { return std::make_shared<Point>(Point{this, done_ + queue_.size()}); }
  void wait(const Event& event) override {
    if (event) enqueue([point = *static_cast<const Point*>(event.get())] { point.stream->run_until(point.position); });
  }
  bool reached(const Event& event) const override { return done_ >= static_cast<const Point*>(event.get())->position; }
  void synchronize() override { run_until(done_ + queue_.size()); }

 private:
  struct Point {
    DeferredStream* stream;
    size_t position;
  };

  void run_until(size_t position) {
    while (done_ < position) {
      queue_.front()();
      queue_.pop_front();
      ++done_;
    }
  }

  bool lazy_;
  std::deque<std::function<void()>> queue_;
  size_t done_ = 0;
};

}  // namespace shale::testing
