shale_layer(io
  SOURCES file.cpp json.cpp
  USES runtime)
target_link_libraries(shale_io PUBLIC nlohmann_json::nlohmann_json)
