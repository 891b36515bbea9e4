#pragma once

#include <shale/io/weights.h>
#include <shale/parallel/sharded_model.h>

namespace shale {

// Throws unless the files hold every tensor of the model, in its shape. Returns the names of tensors left over.
std::vector<std::string> match_weights(const Module& model, const WeightReader& files,
                                       const std::filesystem::path& folder);

// Both fill this rank's shards only, and need no other rank.
void load_weights(const ShardedModel& model, int rank, const WeightReader& files);
// The values depend on the seed, and not on how the model is sharded.
void draw_weights(const ShardedModel& model, int rank, uint64_t seed);

}  // namespace shale
