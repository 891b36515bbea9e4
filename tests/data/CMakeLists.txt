shale_test(tokenizer SOURCES tokenizer_test.cpp LIBRARIES shale_data)
shale_test(data SOURCES batches_test.cpp dataset_test.cpp LIBRARIES shale_data RANKS 1 2 3)
