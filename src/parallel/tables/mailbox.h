#pragma once

#include <functional>
#include <vector>

#include <shale/runtime/communicator.h>
#include <shale/runtime/tensor.h>

namespace shale {

// The memory of one all-to-all, in which each pair of ranks exchanges several parcels. It is one array, so that one
// kernel can read what came from all ranks; and what a rank sends to itself is never copied.
class Mailbox {
 public:
  // In elements.
  using Sizes = std::function<int64_t(int peer, size_t parcel)>;

  Mailbox(Device& device, Communicator& ranks, DType dtype, size_t parcels, const Sizes& outgoing,
          const Sizes& incoming);

  const Tensor& all() const { return all_; }
  // Where a parcel starts in that.
  int64_t outgoing_at(int peer, size_t parcel) const { return outgoing_[peer].starts[parcel]; }
  int64_t incoming_at(int peer, size_t parcel) const { return incoming_[peer].starts[parcel]; }
  Tensor outgoing(int peer, size_t parcel) const { return part(outgoing_[peer], parcel); }
  Tensor incoming(int peer, size_t parcel) const { return part(incoming_[peer], parcel); }

  // Collective, on the compute stream.
  void deliver() const;

 private:
  struct Message {
    // Of each parcel, and then the end.
    std::vector<int64_t> starts;

    int64_t size() const { return starts.back() - starts.front(); }
  };

  Tensor part(const Message& message, size_t parcel) const;

  Communicator& ranks_;
  std::vector<Message> outgoing_;
  std::vector<Message> incoming_;
  // What goes to the others, this rank's own, and what comes from the others.
  Tensor all_;
};

}  // namespace shale
