// Whole training steps on real MPI ranks, with the streams ordered in every way that their events allow.
#include <random>

#include <gtest/gtest.h>

#include <shale/engine/learner.h>
#include <shale/engine/loading.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/cpu/tasks.h>
#include <shale/kernels/devices.h>
#include <shale/runtime/cpu/host_device.h>
#include <shale/runtime/cpu/processor.h>

#include "support/deferred_stream.h"
#include "support/poisoned_memory.h"
#include "support/world.h"

namespace shale::testing {
namespace {

const DecoderConfig tiny{.vocab = 517,
                         .hidden = 32,
                         .mlp = 40,
                         .layers = 3,
                         .heads = 2,
                         .kv_heads = 1,
                         .head_dim = 16,
                         .norm_eps = 1e-5F,
                         .init_std = 0.2F,
                         .tied = true,
                         .qkv_bias = true,
                         .qk_norm = true,
                         .windows = {0, 5, 0},
                         .rope = {std::vector<float>(8, 0.1F)}};

// Three passes, of which the second is empty on the last rank.
StepBatches draw_batches(int step) {
  std::mt19937 random(100 * step + world().rank());
  StepBatches batches{.targets = 100};
  for (int pass = 0; pass < 3; ++pass) {
    Batch& batch = batches.passes.emplace_back();
    if (pass == 1 && world().rank() == world().size() - 1) continue;
    for (int row = 0; row < 2; ++row) {
      for (auto length = 2 + random() % 20; length > 0; --length) {
        batch.ids.push_back(static_cast<int32_t>(random() % tiny.vocab));
        batch.targets.push_back(length == 1 ? no_target : static_cast<int32_t>(random() % tiny.vocab));
      }
      batch.offsets.push_back(static_cast<int32_t>(batch.ids.size()));
    }
  }
  return batches;
}

struct Trainee {
  Trainee(Device& device, ShardOptions options, const DecoderConfig& config = tiny)
      : ranks(device.connect(world())),
        model(config),
        sharded(model, device, *ranks, options),
        learner(model, sharded, {}) {
    fit_threads_to_cores(world());
    draw_weights(sharded, 1);
  }

  std::vector<float> weights() const {
    std::vector<float> all;
    for (const ParameterShard& shard : sharded.shards()) {
      const std::vector<float> values = shard.weight.download();
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  std::unique_ptr<Communicator> ranks;
  Decoder model;
  ShardedModel sharded;
  Learner learner;
};

// The losses and norms of three steps, and then this rank's weights.
std::vector<float> train(Device& device, ShardOptions options) {
  Trainee trainee(device, options);
  std::vector<float> trace;
  for (int step = 1; step <= 3; ++step) {
    const StepResult result = trainee.learner.step(draw_batches(step), 0.01);
    trace.insert(trace.end(), {static_cast<float>(result.loss), static_cast<float>(result.grad_norm)});
  }
  const std::vector<float> weights = trainee.weights();
  trace.insert(trace.end(), weights.begin(), weights.end());
  device.synchronize();
  return trace;
}

// Bit i of `lazy` makes stream i as late as can be.
std::unique_ptr<Device> open_deferred(unsigned lazy) {
  auto compute = std::make_unique<DeferredStream>((lazy & 1U) != 0);
  auto memory = std::make_unique<PoisoningAllocator>(std::make_unique<Arena>(reserve_host_memory()), *compute);
  auto device = std::make_unique<HostDevice>(
      DeviceKind::cpu, std::move(memory),
      Device::Streams{std::move(compute), std::make_unique<DeferredStream>((lazy & 2U) != 0),
                      std::make_unique<DeferredStream>((lazy & 4U) != 0)});
  kernels::cpu::define_tasks(*device);
  return device;
}

TEST(Learner, AnyOrderThatTheEventsAllowGivesTheSameBits) {
  for (const ShardOptions options :
       {ShardOptions{DType::f32, DType::f32}, {DType::bf16, DType::f32}, {DType::bf16, DType::bf16}}) {
    const std::vector<float> wanted = train(*open_cpu(), options);
    for (unsigned lazy = 0; lazy < 8; ++lazy) {
      EXPECT_TRUE(train(*open_deferred(lazy), options) == wanted)
          << "lazy streams " << lazy << ", " << name_of(options.compute) << " on " << name_of(options.stored);
    }
  }
}

TEST(ShardedModel, APassThatEndsEarlyLeavesNoStaleOrUnfinishedPrefetch) {
  const auto device = open_deferred(6);
  const auto ranks = device->connect(world());
  Module model;
  std::vector<Scope> scopes{model.root()["a"].new_unit(), model.root()["b"].new_unit()};
  const Parameter& second = scopes[1].parameter("weight", {1000}, {.mean = 1});
  scopes[0].parameter("weight", {1000}, {.mean = 1});
  ShardedModel sharded(model, *device, *ranks, {DType::bf16});
  draw_weights(sharded, 0);
  const auto pass = [&](size_t units) {
    std::vector<float> seen;
    for (size_t i = 0; i < units; ++i) {
      scopes[i].unit().residence().fetch();
      if (i == 1) seen = second.value().download();
      scopes[i].unit().residence().release();
    }
    sharded.end_pass();
    return seen;
  };

  EXPECT_EQ(pass(2), std::vector<float>(1000, 1));
  pass(1);
  // This takes the memory that the unused prefetch had.
  const Tensor later = Tensor::upload(*device, std::vector<float>(4000, 5));
  for (const ShardedUnit& unit : sharded.units()) kernels::clear(*device, unit.weights());
  device->synchronize();
  EXPECT_EQ(later.download(), std::vector<float>(4000, 5));
  EXPECT_EQ(pass(2), std::vector<float>(1000, 0));
}

TEST(Learner, MetaFindsThePeakOfARealRun) {
  const auto cpu = open_cpu();
  const auto meta = open_meta();
  train(*cpu, {DType::bf16});
  train(*meta, {DType::bf16});
  EXPECT_EQ(meta->peak_bytes(), cpu->peak_bytes());
}

TEST(Learner, AModelLargerThanMemoryStepsOnMeta) {
  DecoderConfig large = tiny;
  large.vocab = 152064;
  large.hidden = 8192;
  large.mlp = 29568;
  large.layers = 80;
  large.windows.assign(80, 0);
  const auto meta = open_meta();
  Trainee trainee(*meta, {DType::bf16}, large);
  trainee.learner.step(draw_batches(1), 0.01);
  const auto state_bytes = static_cast<double>(16 * trainee.model.parameter_count()) / world().size();
  EXPECT_GT(trainee.model.parameter_count(), 59'000'000'000);
  EXPECT_NEAR(static_cast<double>(meta->peak_bytes()) / state_bytes, 1.025, 0.025);
}

TEST(Learner, RepeatedStepsTakeNoMoreMemory) {
  const auto device = open_cpu();
  Trainee trainee(*device, {DType::bf16});
  for (int step = 0; step < 2; ++step) trainee.learner.step(draw_batches(1), 0.01);
  const int64_t peak = device->peak_bytes();
  for (int step = 0; step < 5; ++step) trainee.learner.step(draw_batches(1), 0.01);
  EXPECT_EQ(device->peak_bytes(), peak);
}

TEST(Learner, AnOverflowInFp16IsDoneAgainAtALowerScale) {
  // With one target to divide by, the first scale puts the logits' gradients past fp16's largest value.
  StepBatches batches = draw_batches(1);
  batches.targets = 1;
  const auto device = open_cpu();
  const StepResult wanted = Trainee(*device, {DType::f32}).learner.step(batches, 0.01);
  const StepResult got = Trainee(*device, {DType::f16}).learner.step(batches, 0.01);
  EXPECT_NEAR(got.loss, wanted.loss, 1e-3 * wanted.loss);
  EXPECT_NEAR(got.grad_norm, wanted.grad_norm, 5e-3 * wanted.grad_norm);
}

TEST(Learner, AllRanksSkipAStepThatIsNotFinite) {
  const auto device = open_cpu();
  Trainee trainee(*device, {DType::f32});
  if (world().rank() == world().size() - 1) {
    const Tensor one_weight = trainee.sharded.shards().back().weight.slice_columns(0, 1);
    kernels::copy(*device, Tensor::upload(*device, std::vector<float>{INFINITY}), one_weight);
  }
  const std::vector<float> before = trainee.weights();
  EXPECT_FALSE(std::isfinite(trainee.learner.step(draw_batches(1), 0.01).grad_norm));
  EXPECT_TRUE(trainee.weights() == before);
}

}  // namespace
}  // namespace shale::testing
