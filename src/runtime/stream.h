#pragma once

#include <functional>
#include <memory>

namespace shale {

// A point in a stream's work. Only streams of the device that recorded it know what is inside.
using Event = std::shared_ptr<void>;

// A queue of work that a device does in order. Different streams run side by side unless events join them.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  // The point after all work queued so far.
  virtual Event record() = 0;
  // Holds later work back until `event` is reached. The host does not wait, unless it is the one that does the work.
  virtual void wait(const Event& event) = 0;
  // Any thread may ask.
  virtual bool reached(const Event& event) const = 0;
  // The host waits for all work queued so far.
  virtual void synchronize() = 0;
  // Has the host do `work`, such as reading a file, in the stream's order. It must not use a device or own a tensor.
  // If it throws, whoever next waits for the stream gets the exception.
  virtual void enqueue(std::function<void()> work) = 0;
  // Calls `queue_work`. Once that work is done, the returned function gives the seconds that it took on the device.
  virtual std::function<double()> timed(const std::function<void()>& queue_work) = 0;

  void wait_for(Stream& other) { wait(other.record()); }
};

}  // namespace shale
