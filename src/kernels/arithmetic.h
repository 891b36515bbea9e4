#pragma once

#include <shale/kernels/gemm.h>
#include <shale/runtime/device.h>

// Arithmetic that many ops need, on views of any size. It runs on the compute stream unless it is given another.
namespace shale::kernels {

void clear(Device& device, View out);
// One side must be fp32, unless both have the same dtype.
void copy(Device& device, View in, View out);
void copy(Device& device, View in, View out, Stream& stream);
void add(Device& device, View a, View b, View out);
void multiply(Device& device, const Gemm& gemm);
// total += scale * the sum of a flat fp32 array.
void add_to_total(Device& device, View values, float scale, View total);

}  // namespace shale::kernels
