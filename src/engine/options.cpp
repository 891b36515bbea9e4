#include <shale/engine/options.h>

namespace shale {

DType compute_dtype(Precision precision, bool has_fast_bf16) {
  if (precision == Precision::fp32 || (precision == Precision::automatic && !has_fast_bf16)) return DType::f32;
  return precision == Precision::fp16 ? DType::f16 : DType::bf16;
}

int64_t replicas_of(const Config::Parallel& parallel, int ranks) {
  Mesh::check(ranks, parallel.replicate);
  return parallel.zero_stage == 0 ? ranks : parallel.replicate;
}

ShardOptions shard_options(const Config& config, const ModelSource& source, DType compute, bool training) {
  const DType state = config.optimizer.state == OptimizerState::bf16 ? DType::bf16 : DType::f32;
  const bool planned = config.model.init == ModelInit::pretrained && !source.weights;
  const auto find = [&source, planned](const Source& tensor) -> std::optional<InFile> {
    if (planned) return InFile{nullptr, 0, source.config.stored_dtype};
    const std::optional<ModelSource::Origin> origin = source.origin_of(tensor);
    // Loading says what is wrong with other dtypes.
    if (!origin || size_of(origin->tensor->dtype) == 1 || origin->tensor->dtype == DType::i32) return std::nullopt;
    const auto [file, offset] = origin->files->start_of(origin->tensor->name);
    return InFile{file, offset, origin->tensor->dtype};
  };
  return {.compute = compute,
          // Without updates, nothing finer than the compute dtype would ever be seen.
          .stored = training ? state : compute,
          .seed = static_cast<uint64_t>(config.train.seed),
          .training = training,
          .zero_stage = config.parallel.zero_stage,
          .weights = config.offload.params,
          .gradients = config.offload.optimizer,
          .find_in_files = find};
}

AdamWOptions adamw_options(const Config::Optimizer& optimizer) {
  return {optimizer.betas[0], optimizer.betas[1], optimizer.eps, optimizer.weight_decay, optimizer.clip_norm};
}

}  // namespace shale
