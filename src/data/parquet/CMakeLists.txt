# The program shale-parquet, if Arrow is at hand. Arrow's own CMake package is not used: it would find the curl and
# OpenSSL that come with it, for every target.
set(SHALE_ARROW ${PROJECT_SOURCE_DIR}/build/deps/arrow CACHE PATH "The folder with Arrow's include/ and lib/")
if(NOT EXISTS ${SHALE_ARROW}/lib/libparquet.so)
  message(STATUS "No Arrow in ${SHALE_ARROW}, so Shale will not read Parquet; scripts/install-deps parquet fetches it")
  return()
endif()

add_executable(shale_parquet main.cpp)
set_target_properties(shale_parquet PROPERTIES OUTPUT_NAME shale-parquet RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(shale_parquet SYSTEM PRIVATE ${SHALE_ARROW}/include)
# Arrow needs the C++ library beside it. The older kind of run path wins over LD_LIBRARY_PATH, which clusters set.
target_link_directories(shale_parquet PRIVATE ${SHALE_ARROW}/lib)
target_link_options(shale_parquet PRIVATE LINKER:--disable-new-dtags)
target_link_libraries(shale_parquet PRIVATE parquet arrow)
