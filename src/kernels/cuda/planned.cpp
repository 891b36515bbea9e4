#include <shale/kernels/cuda/attention.h>
#include <shale/kernels/cuda/gemm_layout.h>
#include <shale/kernels/cuda/planned.h>

namespace shale::kernels::cuda {
namespace {

struct PlannedCudnn {
  static bool supports(const FusedShape& /*shape*/) { return true; }

  // Only cuDNN knows. Its backward sums the queries' gradient in fp32, keeps a value for each query and head, and with
  // grouped heads finds the keys' and values' gradients for each query head before it adds them up.
  static int64_t workspace_bytes(const FusedShape& shape, bool backward) {
    const int64_t tokens = shape.packed_tokens > 0 ? shape.packed_tokens : shape.sequences * shape.length;
    const int64_t head_bytes = 4 * shape.head_dim * (shape.heads > shape.kv_heads ? 2 : 1) + 4;
    return backward ? tokens * shape.heads * head_bytes : 0;
  }

  template <class Task>
  static void queue(const Task& /*task*/, const FusedShape& /*shape*/, FusedBuffers /*buffers*/, Stream& /*stream*/) {}
};

}  // namespace

void define_planned_libraries(Device& meta) {
  constexpr int hopper = 90;
  meta.define<Gemm>([](const Gemm& /*gemm*/, Stream& /*stream*/, std::byte* /*workspace*/) {},
                    [](const Gemm& /*gemm*/) { return gemm_workspace_bytes; });
  AttentionDispatcher<PlannedCudnn>::define_on(meta, hopper);
}

}  // namespace shale::kernels::cuda
