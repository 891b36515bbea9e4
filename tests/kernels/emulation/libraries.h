#pragma once

#include <shale/kernels/cuda/attention_layout.h>
#include <shale/kernels/cuda/gemm_layout.h>

// What cuBLASLt and cuDNN document that they compute, from nothing but the arguments that they would be given.
namespace shale::testing {

void emulate_cublaslt(const kernels::cuda::GemmLayout& layout, const kernels::cuda::GemmOperands& operands,
                      const void* bias);

// Without `dout`, forward.
struct CudnnPointers {
  std::byte* q;
  std::byte* k;
  std::byte* v;
  std::byte* out;
  std::byte* stats;
  std::byte* dout = nullptr;
  std::byte* dq = nullptr;
  std::byte* dk = nullptr;
  std::byte* dv = nullptr;
};

void emulate_cudnn(const kernels::cuda::FusedShape& shape, const std::byte* table, const CudnnPointers& pointers);

}  // namespace shale::testing
