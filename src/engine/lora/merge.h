#pragma once

#include <shale/nn/module.h>

namespace shale {

// Gives elements `first` onward of one of a model's tensors.
using ReadTensor = std::function<void(const Source& tensor, int64_t first, std::span<float> values)>;

// Reads weights with their adapters' products added, in fp32. It must be asked for whole rows.
ReadTensor with_adapters_merged(const Module& model, Device& device, ReadTensor read);

}  // namespace shale
