#pragma once

#include <shale/kernels/gemm.h>

namespace shale::kernels::cpu {

// For fp32, and for bf16 on a processor that has it.
void run_in_onednn(const Gemm& gemm);

}  // namespace shale::kernels::cpu
