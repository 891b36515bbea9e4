find_package(CLI11 REQUIRED)
# The name of yaml-cpp's own CMake target differs between 0.7 and 0.8.
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shale_layer(launcher
  SOURCES bindings.cpp config_yaml.cpp keys.cpp yaml.cpp
  USES engine io
  LIBRARIES PkgConfig::utf8proc PkgConfig::yaml)

add_executable(shale_program main.cpp)
set_target_properties(shale_program PROPERTIES OUTPUT_NAME shale RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                               BUILD_RPATH $ORIGIN)
target_compile_definitions(shale_program PRIVATE SHALE_VERSION="${PROJECT_VERSION}")
target_link_libraries(shale_program PRIVATE shale_launcher CLI11::CLI11)
if(TARGET shale_cuda)
  add_dependencies(shale_program shale_cuda)
endif()
if(TARGET shale_parquet)
  add_dependencies(shale_program shale_parquet)
endif()
