shale_test(decoder_config SOURCES config_test.cpp LIBRARIES shale_models)
