shale_test(tokenizer SOURCES tokenizer_test.cpp LIBRARIES shale_data)
shale_test(data SOURCES batches_test.cpp csv_test.cpp dataset_test.cpp encoder_rows_test.cpp picture_rows_test.cpp
                        rows_test.cpp source_test.cpp
           LIBRARIES shale_data PkgConfig::compression RANKS 1 2 3)
shale_test(pictures SOURCES pictures_test.cpp LIBRARIES shale_data PkgConfig::compression)
add_executable(prepare_rows EXCLUDE_FROM_ALL prepare_rows.cpp)
target_link_libraries(prepare_rows PRIVATE shale_data)

add_executable(tokenize_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/tokenize.cpp)
set_target_properties(tokenize_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tokenize_bench PRIVATE shale_data)
shale_test(chat SOURCES chat_test.cpp LIBRARIES shale_data)
add_executable(chat_render EXCLUDE_FROM_ALL chat_render.cpp)
target_link_libraries(chat_render PRIVATE shale_data)
