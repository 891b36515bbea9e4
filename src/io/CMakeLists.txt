find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

shale_layer(io
  SOURCES file.cpp json.cpp json_fields.cpp model_files.cpp model_folder.cpp safetensors.cpp staged_folder.cpp
          weights.cpp hub/http.cpp hub/hub.cpp hub/remote.cpp hub/settings.cpp
  USES runtime
  LIBRARIES CURL::libcurl OpenSSL::Crypto)
target_link_libraries(shale_io PUBLIC nlohmann_json::nlohmann_json)
