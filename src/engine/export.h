#pragma once

#include <shale/engine/job.h>

// Exports are Hugging Face folders like the source's. They appear whole or not at all, and are written by rank 0 in
// small pieces, so nobody holds the model.
namespace shale {

// Collective: the weights that the ranks hold.
void export_shards(Job& job, const std::filesystem::path& destination);

// Collective: the command that exports the run's newest checkpoint, or model.path if it has none.
void export_checkpoint(const Config& config, const std::filesystem::path& destination, const World& world);

}  // namespace shale
