#pragma once

#include <shale/runtime/stream.h>

namespace shale {

// A stream whose work is host functions.
class HostStream : public Stream {
 public:
  virtual void enqueue(std::function<void()> work) = 0;

  std::function<double()> timed(const std::function<void()>& queue_work) final;

  // For the streams of a HostDevice.
  static HostStream& of(Stream& stream) { return static_cast<HostStream&>(stream); }
};

// Does its work at once, on the calling thread. Its events are null, which stands for a point already reached.
std::unique_ptr<HostStream> make_immediate_stream();
// Does its work on a thread of its own. After a failure it does no more, and whoever waits for it gets the exception.
std::unique_ptr<HostStream> make_worker_stream();
// Drops its work.
std::unique_ptr<HostStream> make_meta_stream();

}  // namespace shale
