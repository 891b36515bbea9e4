#include <shale/parallel/tables/mailbox.h>
#include <shale/runtime/device.h>

namespace shale {

Mailbox::Mailbox(Device& device, Communicator& ranks, DType dtype, size_t parcels, const Sizes& outgoing,
                 const Sizes& incoming)
    : ranks_(ranks), outgoing_(ranks.size()), incoming_(ranks.size()) {
  int64_t end = 0;
  const auto append = [&](int peer, const Sizes& size) {
    Message message{{end}};
    for (size_t parcel = 0; parcel < parcels; ++parcel) message.starts.push_back(end += size(peer, parcel));
    return message;
  };
  const auto append_others = [&](std::vector<Message>& messages, const Sizes& size) {
    for (int peer = 0; peer < ranks.size(); ++peer) {
      if (peer != ranks.rank()) messages[peer] = append(peer, size);
    }
  };
  append_others(outgoing_, outgoing);
  outgoing_[ranks.rank()] = incoming_[ranks.rank()] = append(ranks.rank(), outgoing);
  append_others(incoming_, incoming);
  all_ = Tensor(device, dtype, {end}, Use::workspace);
}

Tensor Mailbox::part(const Message& message, size_t parcel) const {
  return all_.slice_columns(message.starts[parcel], message.starts[parcel + 1] - message.starts[parcel]);
}

void Mailbox::deliver() const {
  std::vector<int64_t> sent(ranks_.size());
  std::vector<int64_t> received(ranks_.size());
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    if (peer == ranks_.rank()) continue;
    sent[peer] = outgoing_[peer].size();
    received[peer] = incoming_[peer].size();
  }
  const std::vector<int64_t>& own = outgoing_[ranks_.rank()].starts;
  const View column = all_.reshape({all_.size(), 1});
  ranks_.all_to_all(column.slice_rows(0, own.front()), sent, column.slice_rows(own.back(), column.rows - own.back()),
                    received, all_.device().compute_stream());
}

}  // namespace shale
