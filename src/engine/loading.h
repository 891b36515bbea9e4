#pragma once

#include <shale/engine/checkpoint/reader.h>
#include <shale/engine/model_source.h>
#include <shale/parallel/sharded_model.h>

// These fill this rank's shards only, and need no other rank.
namespace shale {

// What the files lack is drawn, with values that depend on the seed and not on how the model is sharded.
void load_weights(WeightShard& shard, const ModelSource& source, uint64_t seed);
void load_state(const std::vector<StateShard>& state, CheckpointReader& checkpoint);

}  // namespace shale
