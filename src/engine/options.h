#pragma once

#include <shale/engine/model_source.h>
#include <shale/parallel/sharded_model.h>

// What a config means for the layers below, to a real job and to a plan alike.
namespace shale {

DType compute_dtype(Precision precision, bool has_fast_bf16);
// Throws unless the layout can work on that many ranks.
int64_t replicas_of(const Config::Parallel& parallel, int ranks);
ShardOptions shard_options(const Config& config, const ModelSource& source, DType compute, bool training);
AdamWOptions adamw_options(const Config::Optimizer& optimizer);

}  // namespace shale
