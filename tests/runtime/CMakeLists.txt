shale_test(runtime SOURCES runtime_test.cpp LIBRARIES shale_runtime RANKS 1 3)
