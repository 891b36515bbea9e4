# Libraries that more than one layer uses.
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Debian's CMake package for oneDNN demands OpenCL's development files, which nothing here needs.
find_path(DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(oneDNN INTERFACE IMPORTED)
target_include_directories(oneDNN INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(oneDNN INTERFACE ${DNNL_LIBRARY})
