#pragma once

#include <span>

#include <shale/kernels/gemm.h>

// A few rows times a transposed weight, as in generation. Memory bounds such a product, so the weight is read once, as
// it lies; oneDNN would first copy it into panels.
namespace shale::kernels::cpu {

bool is_thin(const Gemm& gemm);
void run_thin(const Gemm& gemm);

// Stores a row of sums in `out`, with the bias and the addend if there are any.
void finish_row(std::span<float> sums, View bias, View addend, View out);

}  // namespace shale::kernels::cpu
