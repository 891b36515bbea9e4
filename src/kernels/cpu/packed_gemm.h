#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// A GEMM of any dtype through fp32 instructions. Its factors are widened as they are packed, at no extra cost.
void run_packed(const Gemm& gemm);

}  // namespace shale::kernels::cpu
