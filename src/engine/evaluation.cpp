#include <cmath>

#include <shale/engine/datasets.h>
#include <shale/engine/evaluation.h>
#include <shale/kernels/arithmetic.h>

namespace shale {

double mean_loss(Job& job, const Dataset& dataset) {
  const Batches batches =
      job.batches(dataset, evaluation_passes * job.config.train.micro_batch * job.mesh().data_size(), false);
  const Objective objective{Tensor(job.device(), DType::f32, {1})};
  double total = 0;
  int64_t targets = 0;
  for (int64_t round = 1; round <= batches.steps_per_epoch(); ++round) {
    const StepBatches rows = batches.step(round);
    kernels::clear(job.device(), objective.total);
    for (const Batch& batch : rows.passes) {
      job.model().add_loss(batch, objective, nullptr);
      job.weights().end_pass();
    }
    job.ranks().all_reduce(objective.total, job.device().compute_stream());
    total += objective.total.download().front();
    targets += rows.targets;
  }
  return total / static_cast<double>(targets);
}

std::string describe_evaluation(double loss) {
  return fmt::format("loss {:.6f}, perplexity {:.4f}", loss, std::exp(loss));
}

void evaluate(const Config& config, const World& world) {
  if (config.data.eval.empty() && config.data.eval_fraction == 0) {
    throw SharedFailure("there is nothing to evaluate on. Set data.eval or data.eval_fraction", true);
  }
  Job::run(config, world, [&](Job& job) {
    const Dataset dataset =
        *open_datasets(config.data, job.source().folder, job.source().config.vocab, Wanted::eval_only, world).eval;
    job.console.say("Evaluation data: " + dataset.summary());

    const std::string origin = job.load_newest_weights();
    job.watchdog().enter("evaluation");
    job.console.say(fmt::format("{}: {}", origin, describe_evaluation(mean_loss(job, dataset))));
  });
}

}  // namespace shale
