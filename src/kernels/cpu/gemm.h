#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// Runs now, on the calling thread's OpenMP team.
void run(const Gemm& gemm);

}  // namespace shale::kernels::cpu
