#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// Runs now, on the calling thread's OpenMP team.
void run(const Gemm& gemm);
// Whether oneDNN multiplies this dtype here as it is. Others are widened to fp32 first.
bool multiplies(DType dtype);

}  // namespace shale::kernels::cpu
