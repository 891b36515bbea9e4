#pragma once

#include <shale/engine/learner.h>
#include <shale/io/weights.h>

namespace shale {

// Throws unless the files hold every tensor of the model, in its shape. Returns the names of tensors left over.
std::vector<std::string> match_weights(const Module& model, const WeightReader& files,
                                       const std::filesystem::path& folder);

// A tied tensor may be stored under any of its names. Null if it is under none.
const StoredTensor* find_stored(const Source& source, const WeightReader& files);

// These fill this rank's shards only, and need no other rank.
void load_weights(const ShardedModel& model, const WeightReader& files);
// The values depend on the seed, and not on how the model is sharded.
void draw_weights(const ShardedModel& model, uint64_t seed);
void load_state(const std::vector<StateShard>& state,
                const std::function<void(const std::string& name, int64_t first, std::span<float> values)>& read);

}  // namespace shale
