shale_layer(models
  SOURCES decoder.cpp decoder_config.cpp rope_scaling.cpp
  USES nn io data)
