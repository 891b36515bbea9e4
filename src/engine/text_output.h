#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// What the commands that write users' text have in common.
namespace shale {

// Control characters would command the terminal, so they are shown as escapes; but not tabs and line feeds.
std::string printable(std::string_view text);

// Throws unless --output may be written.
void check_output_file(const std::filesystem::path& file, bool overwrite);

}  // namespace shale
