#include <shale/engine/job.h>
#include <shale/engine/loading.h>
#include <shale/engine/options.h>
#include <shale/engine/run_folder.h>

namespace shale {

namespace fs = std::filesystem;

void Job::run(const Config& config, const World& world, const std::function<void(Job&)>& command, std::FILE* log) {
  Job job(config, world, log);
  world.or_abort([&] {
    job.declare_model();
    command(job);
  });
}

Job::Job(const Config& job_config, const World& job_world, std::FILE* log)
    : config(job_config),
      world(job_world),
      console(world.rank() == 0, log),
      hardware_(config.train.device, world, config.offload.optimizer != Place::device),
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

  source_ = ModelSource::open(config, world);
  std::vector<std::string> unused;
  MeshShape shape;
  world.together([&] {
    shape = mesh_shape(config.parallel, source_->config, world.size());
    whole_model_ = source_->declare(config);
    unused = source_->match(*whole_model_);
  });
  mesh_.emplace(ranks(), shape);
  world.together([&] { model_ = source_->declare(config, partition_on(*mesh_, config)); });
  mesh_->connect(*model_);
  console.say(fmt::format("Model: {}, {} layers, {:.1f} million parameters{}", source_->config.family,
                          source_->config.layers, static_cast<double>(whole_model_->parameter_count()) / 1e6,
                          source_->weights ? "" : ", drawn at random"));
  if (source_->lora) {
    console.say(fmt::format("LoRA: {} of them are trained, from {}{}", whole_model_->trained_count(),
                            source_->adapter_weights ? config.lora.path : "a new adapter",
                            config.lora.quantize == Quantization::nf4 ? ", over NF4 weights" : ""));
  }
  if (unused.empty()) return;
  console.say(
      fmt::format("Not in the model that config.json describes, so neither used nor exported: {} and {} more "
                  "tensors",
                  unused.front(), unused.size() - 1));
}

std::string Job::source_name() const {
  return config.model.path + (config.lora.path.empty() ? "" : " with " + config.lora.path);
}

ShardedModel& Job::shard(bool training) {
  const ShardOptions options = shard_options(config, *source_, compute_dtype_, training);
  const fs::path usual = config.output.dir.empty() ? fs::temp_directory_path() : config.output.dir / "offload";
  store_.emplace(device(), *hardware_.host, config.offload.dir.empty() ? usual : fs::path(config.offload.dir));
  world.together([&] {
    weights_.emplace(*model_, *store_, *mesh_, options);
    device().synchronize();
  });
  console.say(fmt::format("Computing in {}{}",
                          config.train.precision == Precision::fp8 ? "fp8" : name_of(compute_dtype_),
                          training ? fmt::format(", with {} state", name_of(options.stored)) : ""));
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

std::string Job::load_newest_weights() {
  const CheckpointFolders checkpoints(config.output.dir);
  bool saved = false;
  world.on_first_rank([&] {
    saved = !config.output.dir.empty() && !checkpoints.steps().empty();
    if (!saved) refuse_to_overlook_a_result(config);
  });
  if (world.broadcast(saved ? "saved" : "").empty()) {
    // Frozen weights can stay in their files. An adapter keeps its own buckets, since its file has another dtype.
    for (Parameter* parameter : model_->parameters()) {
      if (!source_->lora) parameter->keep(Keeping::frozen);
    }
    shard(false);
    load_source_weights(false);
    return source_name();
  }
  shard(false);
  Settings identity;
  world.together([&] { identity = identity_of(*source_); });
  const int64_t step = use_newest_checkpoint(checkpoints, identity, world, console, [&](CheckpointReader& reader) {
    load_state(weight_state(*weights_), reader);
  });
  load_source_weights(step > 0);
  return step > 0 ? checkpoints.of(step).string() : source_name();
}

Batches Job::batches(const Dataset& dataset, int64_t global_batch, bool shuffle) const {
  return {dataset,
          {global_batch, config.train.micro_batch * config.data.seq_len, shuffle,
           static_cast<uint64_t>(config.train.seed), mesh_->data_rank(), mesh_->data_size()}};
}

}  // namespace shale
