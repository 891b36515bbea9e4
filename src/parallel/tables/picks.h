#pragma once

#include <shale/runtime/device.h>
#include <shale/runtime/tensor.h>

namespace shale {

// A sparse matrix on the device, as kernels::SumPickedRows takes it. Only the sources must be there.
struct Picks {
  Tensor starts;
  Tensor sources;
  Tensor weights;
};

// out = picks * in. One side must be fp32, unless both have the same dtype.
void sum_picked(View in, const Picks& picks, View out, View squares = {});

// A flat array as a matrix whose rows start `grain` apart and may overlap. It lets an index name a row of any width,
// anywhere in the array, if the grain divides all their offsets.
View in_grains(const Tensor& flat, int64_t grain);

// No tensor if there are no values.
template <class Values>
Tensor upload_any(Device& device, const Values& values) {
  return values.empty() ? Tensor() : Tensor::upload(device, values);
}

}  // namespace shale
