#pragma once

#include <map>
#include <memory>

#include <cudnn.h>

#include <shale/kernels/cuda/attention_layout.h>
#include <shale/runtime/stream.h>

namespace shale::kernels::cuda {

// cuDNN's attention, with the graphs built so far. Its header is slow to compile, so only one file includes it.
class FusedAttention {
 public:
  FusedAttention();
  ~FusedAttention();
  FusedAttention(const FusedAttention&) = delete;
  FusedAttention& operator=(const FusedAttention&) = delete;

  // Whether cuDNN has kernels for both directions.
  bool supports(const FusedShape& shape);
  int64_t workspace_bytes(const FusedShape& shape, bool backward);

  void queue(const Attention& task, const FusedShape& shape, FusedBuffers buffers, Stream& stream);
  void queue(const AttentionBackward& task, const FusedShape& shape, FusedBuffers buffers, Stream& stream);

 private:
  struct Graphs;
  const Graphs& graphs_for(const FusedShape& shape);

  cudnnHandle_t handle_ = nullptr;
  std::map<FusedShape, std::unique_ptr<Graphs>> graphs_;
};

}  // namespace shale::kernels::cuda
