find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(checksums REQUIRED IMPORTED_TARGET libisal libxxhash)

shale_layer(io
  SOURCES checksum.cpp event_file.cpp
          file.cpp json.cpp json_fields.cpp model_files.cpp model_folder.cpp safetensors.cpp shelf.cpp
          staged_folder.cpp store_room.cpp weights.cpp hub/http.cpp hub/hub.cpp hub/remote.cpp hub/settings.cpp
  USES kernels
  LIBRARIES CURL::libcurl OpenSSL::Crypto PkgConfig::checksums)
target_link_libraries(shale_io PUBLIC nlohmann_json::nlohmann_json)
