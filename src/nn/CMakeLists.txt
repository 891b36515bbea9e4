shale_layer(nn
  SOURCES attention.cpp fp8.cpp head_loss.cpp linear.cpp lora.cpp module.cpp parameter.cpp rms_norm.cpp rotary.cpp
          row_sums.cpp swiglu.cpp token_table.cpp unit.cpp variable.cpp
  USES kernels)
