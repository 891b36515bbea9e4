#include <shale/engine/plan/check.h>
#include <shale/engine/plan/search.h>
#include <shale/runtime/cpu/host_memory.h>

namespace shale {
namespace {

int64_t least_of_all_ranks(int64_t own, const World& world) {
  for (const std::string& other : world.all_gather(std::to_string(own))) own = smaller(own, std::stoll(other));
  return own;
}

std::string remedy(const Config& config, const ModelSource& source, const Situation& situation, int64_t memory) {
  if (const std::optional<Choice> choice = fastest_fit(config, source, situation, memory)) {
    return "These settings fit, and give the same result: " + choice->overrides();
  }
  return "No layout or offload makes it fit: lower data.seq_len, or use a smaller model";
}

}  // namespace

void check_memory(Job& job, const Datasets& data) {
  const World& world = job.world;
  const DeviceKind kind = job.device().kind();
  const int64_t free = least_of_all_ranks(job.device().free_bytes(), world);
  const int64_t free_on_host = least_of_all_ranks(available_host_bytes() / world.local_size(), world);

  Config config = job.config;
  config.train.global_batch = smaller(config.train.global_batch, data.train->mixture().rows_per_epoch());
  const Situation situation{kind, world.size(), job.compute_dtype(), data.train->longest_row(),
                            data.eval ? data.eval->longest_row() : 0};
  world.on_first_rank([&] {
    const Plan plan = plan_for(config, job.source(), situation);
    // Most of a GPU's reserve is taken already.
    const int64_t memory = free + (kind == DeviceKind::cuda ? plan.reserve - 256 * mib : 0);
    if (plan.needed > memory) {
      throw InputError("a rank needs {} of memory, and has {}. {}. To try anyway, set train.check_memory to false",
                       in_units(plan.needed), in_units(memory), remedy(config, job.source(), situation, memory));
    }
    if (plan.host > free_on_host) {
      throw InputError(
          "a rank needs {} of the host's memory for what it offloads, and has {}. Offload to disk, or use "
          "more hosts",
          in_units(plan.host), in_units(free_on_host));
    }
    job.console.say(fmt::format("Memory: a rank needs at most {}, and has {}{}", in_units(plan.needed),
                                in_units(memory),
                                plan.disk > 0 ? fmt::format("; it offloads {} to disk", in_units(plan.disk)) : ""));
  });
}

}  // namespace shale
