#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// A GEMM of any dtype. Factors that the processor cannot multiply as they are become fp32 as they are packed.
void run_packed(const Gemm& gemm);

}  // namespace shale::kernels::cpu
