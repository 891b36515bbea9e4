#pragma once

#include <shale/kernels/gemm.h>

// A few rows times a transposed weight, as in generation. Memory bounds such a product, so the weight is read once, as
// it lies, and is not packed.
namespace shale::kernels::cpu {

bool is_thin(const Gemm& gemm);
void run_thin(const Gemm& gemm);

}  // namespace shale::kernels::cpu
