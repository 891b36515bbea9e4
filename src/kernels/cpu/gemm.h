#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// Runs now, on the calling thread's OpenMP team.
void run(const Gemm& gemm);
// Whether this processor multiplies the dtype as it is. Others are widened to fp32 first.
bool multiplies(DType dtype);

}  // namespace shale::kernels::cpu
