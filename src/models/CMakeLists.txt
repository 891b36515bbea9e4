shale_layer(models
  SOURCES architecture.cpp bert.cpp config_fields.cpp decoder.cpp decoder_config.cpp encoder.cpp labels.cpp llava.cpp
          model.cpp qwen3_vl.cpp rope_scaling.cpp vision_decoder.cpp
  USES nn io data)
