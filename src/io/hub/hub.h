#pragma once

#include <filesystem>

#include <shale/io/hub/settings.h>
#include <shale/io/model_files.h>
#include <shale/runtime/world.h>

namespace shale {

// Collective: the model's snapshot in this rank's cache, which has huggingface_hub's layout and locks. Rank 0 chooses
// the commit and downloads what is missing; after it, so does one rank of each host that does not share its cache.
std::filesystem::path fetch_model(const HubId& id, Weights weights, const HubSettings& settings, const World& world);

}  // namespace shale
