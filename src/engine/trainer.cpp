#include <cmath>
#include <future>

#include <omp.h>

#include <shale/engine/console.h>
#include <shale/engine/datasets.h>
#include <shale/engine/export.h>
#include <shale/engine/hardware.h>
#include <shale/engine/learner.h>
#include <shale/engine/loading.h>
#include <shale/engine/trainer.h>
#include <shale/io/model_folder.h>
#include <shale/runtime/profile.h>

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

int64_t step_count(const Config::Train& train, const Batches& batches) {
  const double steps = train.epochs.value_or(1) * static_cast<double>(batches.steps_per_epoch());
  // The margin keeps 0.7 epochs of 10 steps from becoming 8.
  return train.steps.value_or(larger(1, std::llround(std::ceil(steps - 1e-9))));
}

int64_t largest_on_any_rank(int64_t value, const World& world) {
  for (const std::string& other : world.all_gather(std::to_string(value))) value = larger(value, std::stoll(other));
  return value;
}

// The stages of a run. Each checks its input on all ranks together, the cheapest checks first.
class Run {
 public:
  Run(const Config& config, const World& world)
      : config_(config), world_(world), console_(world.rank() == 0), hardware_(config.train.device, world) {}

  void complete(const std::string& config_yaml) {
    on_first_rank([&] { RunFolder::check_unused(config_.output); });
    world_.together([&] {
      if (config_.train.precision != Precision::fp8 || device().multiplies_fp8()) return;
      throw InputError("fp8 needs compute capability 8.9, which {} lacks. Set train.precision to bf16",
                       device().description());
    });
    console_.say(hardware_.summary);
    declare_model();
    const Batches batches = open_data();
    materialize();
    on_first_rank([&] { folder_.emplace(config_.output, config_yaml); });
    take_steps(batches);
    if (!config_.output.export_model) return;
    const std::filesystem::path destination = config_.output.dir / "model";
    export_model(*model_, learner_->weights(), *source_, destination, world_);
    console_.say(fmt::format("Exported the model to {}", destination.string()));
  }

 private:
  void declare_model() {
    const bool random = config_.model.init == ModelInit::random;
    const auto folder = locate_model(config_.model.path, random ? Weights::not_needed : Weights::needed, world_);
    std::vector<std::string> unused;
    world_.together([&] {
      source_.emplace(folder, config_.model.init);
      model_.emplace(source_->config, config_.train.precision == Precision::fp8);
      if (!random) unused = match_weights(*model_, *source_->weights, folder);
    });
    console_.say(fmt::format("Model: {}, {} layers, {:.1f} million parameters{}", source_->config.family,
                             source_->config.layers, static_cast<double>(model_->parameter_count()) / 1e6,
                             random ? ", drawn at random" : ""));
    if (!unused.empty()) {
      console_.say(
          fmt::format("Not in the model that config.json describes, so neither trained nor exported: {} and {} "
                      "more tensors",
                      unused.front(), unused.size() - 1));
    }
  }

  Batches open_data() {
    const Dataset dataset =
        *open_datasets(config_.data, source_->folder, source_->config.vocab, Wanted::both, world_).train;
    console_.say("Data: " + dataset.summary());
    if (dataset.longest_row() > source_->config.max_positions) {
      console_.say(fmt::format("The longest row has {} tokens, more than the {} positions that the model was made for",
                               dataset.longest_row(), source_->config.max_positions));
    }
    return {dataset,
            {config_.train.global_batch, config_.train.micro_batch * config_.data.seq_len, config_.data.shuffle, seed(),
             world_.rank(), world_.size()}};
  }

  void materialize() {
    const Config::Optimizer& optimizer = config_.optimizer;
    const ShardOptions sharding{compute_dtype(config_.train.precision, device(), world_),
                                optimizer.state == OptimizerState::bf16 ? DType::bf16 : DType::f32, seed()};
    world_.together([&] {
      learner_.emplace(*model_, device(), *hardware_.ranks, sharding,
                       AdamWOptions{optimizer.betas[0], optimizer.betas[1], optimizer.eps, optimizer.weight_decay,
                                    optimizer.clip_norm, seed()});
      if (source_->weights) {
        load_weights(learner_->weights(), world_.rank(), *source_->weights);
      } else {
        draw_weights(learner_->weights(), world_.rank(), seed());
      }
      device().synchronize();
    });
    console_.say(fmt::format("Training in {}, with {:.2f} GiB of {} state a rank",
                             config_.train.precision == Precision::fp8 ? "fp8" : name_of(sharding.compute),
                             static_cast<double>(device().peak_bytes()) / gib, name_of(sharding.stored)));
  }

  void take_steps(const Batches& batches) {
    using Clock = std::chrono::steady_clock;
    const int64_t steps = step_count(config_.train, batches);
    const auto prepare = [&](int64_t step) {
      return std::async(std::launch::async, [&batches, step] { return batches.step(step); });
    };
    auto upcoming = prepare(1);
    auto started = Clock::now();
    for (int64_t step = 1; step <= steps; ++step) {
      const StepBatches current = upcoming.get();
      if (step < steps) upcoming = prepare(step + 1);
      // The first step builds plans, which would swamp the table.
      if (config_.train.profile && step == smaller(2, steps)) device().profile_into(&profile_);

      const double rate = config_.optimizer.lr * config_.schedule.factor(step, steps);
      const StepResult result = learner_->step(current, rate);
      const int64_t peak = largest_on_any_rank(device().peak_bytes(), world_);
      const auto previous = std::exchange(started, Clock::now());
      const StepRecord record{step, result.loss,    result.grad_norm,
                              rate, current.tokens, std::chrono::duration<double>(started - previous).count(),
                              peak};
      on_first_rank([&] { folder_->append(record); });
      console_.show_progress(record, steps);
      note_if_skipped(record);
      profile_.collect();
    }
    if (config_.train.profile) console_.say(profile_.table());
  }

  void note_if_skipped(const StepRecord& record) {
    constexpr int most_in_a_row = 3;
    skipped_in_a_row_ = std::isfinite(record.grad_norm) ? 0 : skipped_in_a_row_ + 1;
    if (skipped_in_a_row_ == 0) return;
    console_.say(fmt::format("Step {} was skipped, because its gradient is not finite", record.step));
    if (skipped_in_a_row_ < most_in_a_row) return;
    throw SharedFailure(fmt::format("the gradient was not finite in {} steps in a row, up to step {}. Lower "
                                    "optimizer.lr, or choose a wider train.precision",
                                    most_in_a_row, record.step),
                        false);
  }

  void on_first_rank(const std::function<void()>& work) const {
    world_.together([&] {
      if (world_.rank() == 0) work();
    });
  }
  Device& device() const { return *hardware_.device; }
  uint64_t seed() const { return config_.train.seed; }

  const Config& config_;
  const World& world_;
  Console console_;
  Hardware hardware_;
  Profile profile_;
  std::optional<ModelSource> source_;
  std::optional<Decoder> model_;
  std::optional<Learner> learner_;
  std::optional<RunFolder> folder_;
  int skipped_in_a_row_ = 0;
};

}  // namespace

void train(const Config& config, const std::string& config_yaml, const World& world) {
  Run run(config, world);
  world.or_abort([&] { run.complete(config_yaml); });
}

}  // namespace shale
