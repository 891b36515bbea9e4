shale_layer(nn
  SOURCES attention.cpp fp8.cpp head.cpp kv_cache.cpp linear.cpp lora.cpp module.cpp parameter.cpp rms_norm.cpp
          rotary.cpp row_sums.cpp sum_across.cpp swiglu.cpp token_table.cpp unit.cpp variable.cpp
          moe/dispatch.cpp moe/experts.cpp moe/router.cpp
  USES kernels)
