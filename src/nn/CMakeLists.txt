shale_layer(nn
  SOURCES attention.cpp dropout.cpp embedding.cpp fp8.cpp head.cpp kv_cache.cpp layer_norm.cpp linear.cpp
          lookup_gradient.cpp lora.cpp module.cpp objective.cpp parameter.cpp rms_norm.cpp rotary.cpp row_sums.cpp
          sum_across.cpp swiglu.cpp sparse_embedding.cpp token_table.cpp unit.cpp variable.cpp
          moe/dispatch.cpp moe/experts.cpp moe/router.cpp
          ops/activations.cpp ops/arithmetic.cpp ops/losses.cpp ops/matmul.cpp ops/reductions.cpp ops/rows.cpp
          ops/shapes.cpp ops/strided.cpp
  USES kernels)
