#pragma once

#include <filesystem>
#include <string>

#include <shale/io/staged_folder.h>
#include <shale/runtime/world.h>

namespace shale {

enum class Weights : uint8_t { needed, not_needed };

// Collective: the folder of a model, which for a hub id is its snapshot in the cache, downloaded if need be. A folder
// that exists wins over a hub id of the same spelling. Failures are SharedFailures.
std::filesystem::path locate_model(const std::string& path_or_hub_id, Weights weights, const World& world);

// Copies what goes with the weights: config, generation config, tokenizer, templates and processors. Copies the
// contents of links, and never weights or their index.
void copy_model_files(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace shale
