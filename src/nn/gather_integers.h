#pragma once

#include <shale/runtime/communicator.h>
#include <shale/runtime/device.h>
#include <shale/runtime/tensor.h>

namespace shale {

// Collective, and waits for the device. Every rank's numbers, of which all have as many, in rank order. A plan takes
// the others' to be this rank's.
inline std::vector<int32_t> gather_integers(Device& device, Communicator& ranks, std::span<const int32_t> own) {
  std::vector<int32_t> planned;
  for (int rank = 0; rank < ranks.size(); ++rank) planned.insert(planned.end(), own.begin(), own.end());
  const Tensor all = Tensor::upload(device, planned);
  ranks.all_gather(ranks.part_of(all, ranks.rank()), all, device.compute_stream());
  return all.download_integers(std::move(planned));
}

}  // namespace shale
