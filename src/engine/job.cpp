#include <shale/engine/job.h>
#include <shale/engine/loading.h>

namespace shale {
namespace {

DType compute_dtype(Precision precision, const Device& device, const World& world) {
  if (precision == Precision::automatic) {
    // Hosts may differ, but all ranks must gather weights in one dtype.
    const bool bf16 = world.broadcast(device.has_fast_bf16() ? "yes" : "no") == "yes";
    return bf16 ? DType::bf16 : DType::f32;
  }
  if (precision == Precision::fp32) return DType::f32;
  return precision == Precision::fp16 ? DType::f16 : DType::bf16;
}

}  // namespace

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

  source_ = ModelSource::open(config.model, world);
  std::vector<std::string> unused;
  world.together([&] {
    model_.emplace(source_->config, fp8);
    if (source_->weights) unused = match_weights(*model_, *source_->weights, source_->folder);
  });
  console.say(fmt::format("Model: {}, {} layers, {:.1f} million parameters{}", source_->config.family,
                          source_->config.layers, static_cast<double>(model_->parameter_count()) / 1e6,
                          source_->weights ? "" : ", drawn at random"));
  if (unused.empty()) return;
  console.say(
      fmt::format("Not in the model that config.json describes, so neither used nor exported: {} and {} more "
                  "tensors",
                  unused.front(), unused.size() - 1));
}

ShardedModel& Job::shard(bool training) {
  const DType compute = compute_dtype(config.train.precision, device(), world);
  const DType state = config.optimizer.state == OptimizerState::bf16 ? DType::bf16 : DType::f32;
  // Without updates, nothing finer than the compute dtype would ever be seen.
  const ShardOptions options{compute, training ? state : compute, static_cast<uint64_t>(config.train.seed), training};
  world.together([&] { weights_.emplace(*model_, device(), ranks(), options); });
  console.say(fmt::format("Computing in {}, with {} state",
                          config.train.precision == Precision::fp8 ? "fp8" : name_of(compute),
                          name_of(options.stored)));
  return *weights_;
}

void Job::load_source_weights() {
  world.together([&] {
    source_->weights ? load_weights(*weights_, *source_->weights) : draw_weights(*weights_, config.train.seed);
    device().synchronize();
  });
}

Batches Job::batches(const Dataset& dataset, int64_t global_batch, bool shuffle) const {
  return {dataset,
          {global_batch, config.train.micro_batch * config.data.seq_len, shuffle,
           static_cast<uint64_t>(config.train.seed), world.rank(), world.size()}};
}

}  // namespace shale
