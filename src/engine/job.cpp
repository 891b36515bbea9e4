#include <shale/engine/job.h>
#include <shale/engine/loading.h>
#include <shale/engine/options.h>

namespace shale {

void Job::run(const Config& config, const World& world, const std::function<void(Job&)>& command) {
  Job job(config, world);
  world.or_abort([&] {
    job.declare_model();
    command(job);
  });
}

Job::Job(const Config& job_config, const World& job_world)
    : config(job_config),
      world(job_world),
      console(world.rank() == 0),
      hardware_(config.train.device, world),
      watchdog_(world, config.parallel.timeout_seconds) {
  ranks().report_to(&watchdog_);
}

void Job::declare_model() {
  const bool fp8 = config.train.precision == Precision::fp8;
  world.together([&] {
    if (!fp8 || device().multiplies_fp8()) return;
    throw InputError("fp8 needs compute capability 8.9, which {} lacks. Set train.precision to bf16",
                     device().description());
  });
  console.say(hardware_.summary);
  // Hosts may differ, but all ranks must gather weights in one dtype.
  const bool has_fast_bf16 = world.broadcast(device().has_fast_bf16() ? "yes" : "no") == "yes";
  compute_dtype_ = shale::compute_dtype(config.train.precision, has_fast_bf16);
  int64_t replicas = 1;
  world.together([&] { replicas = replicas_of(config.parallel, world.size()); });
  mesh_.emplace(ranks(), replicas);

  source_ = ModelSource::open(config, world);
  std::vector<std::string> unused;
  world.together([&] {
    model_ = source_->declare(config);
    unused = source_->match(*model_);
  });
  console.say(fmt::format("Model: {}, {} layers, {:.1f} million parameters{}", source_->config.family,
                          source_->config.layers, static_cast<double>(model_->parameter_count()) / 1e6,
                          source_->weights ? "" : ", drawn at random"));
  if (source_->lora) {
    console.say(fmt::format("LoRA: {} of them are trained, from {}{}", model_->trained_count(),
                            source_->adapter_weights ? config.lora.path : "a new adapter",
                            config.lora.quantize == Quantization::nf4 ? ", over NF4 weights" : ""));
  }
  if (unused.empty()) return;
  console.say(
      fmt::format("Not in the model that config.json describes, so neither used nor exported: {} and {} more "
                  "tensors",
                  unused.front(), unused.size() - 1));
}

void Job::freeze() {
  for (Parameter* parameter : model_->parameters()) {
    if (parameter->trained()) parameter->keep(Keeping::frozen);
  }
}

ShardedModel& Job::shard(bool training) {
  const ShardOptions options = shard_options(config, *source_, compute_dtype_, training);
  store_.emplace(
      device(), *hardware_.host,
      config.offload.dir.empty() ? config.output.dir / "offload" : std::filesystem::path(config.offload.dir));
  world.together([&] {
    weights_.emplace(*model_, *store_, *mesh_, options);
    device().synchronize();
  });
  console.say(fmt::format("Computing in {}, with {} state",
                          config.train.precision == Precision::fp8 ? "fp8" : name_of(compute_dtype_),
                          name_of(options.stored)));
  return *weights_;
}

void Job::load_source_weights(bool after_checkpoint) {
  world.together([&] {
    for (WeightShard& shard : weights_->weights()) {
      if (!after_checkpoint || !shard.trained()) load_weights(shard, *source_, config.train.seed);
    }
    device().synchronize();
  });
}

Batches Job::batches(const Dataset& dataset, int64_t global_batch, bool shuffle) const {
  return {dataset,
          {global_batch, config.train.micro_batch * config.data.seq_len, shuffle,
           static_cast<uint64_t>(config.train.seed), world.rank(), world.size()}};
}

}  // namespace shale
