#pragma once

#include <shale/engine/model_source.h>
#include <shale/parallel/sharded_model.h>
#include <shale/runtime/world.h>

namespace shale {

// Collective. Writes a Hugging Face folder like the source's, whole or not at all. The ranks stream their shards to
// rank 0 in small pieces, so nobody holds the model and only rank 0 needs to see the destination.
void export_model(const Module& model, const ShardedModel& weights, const ModelSource& source,
                  const std::filesystem::path& destination, const World& world);

}  // namespace shale
