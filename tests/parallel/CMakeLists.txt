shale_test(shard_layout SOURCES shard_layout_test.cpp LIBRARIES shale_parallel)
shale_test(table_placement SOURCES table_placement_test.cpp LIBRARIES shale_parallel)
shale_test(tables SOURCES tables_test.cpp LIBRARIES shale_parallel RANKS 1 3 4)
shale_test(large_table SOURCES large_table_test.cpp LIBRARIES shale_parallel RANKS 8)
