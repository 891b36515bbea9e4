#include "launcher/trial.h"

namespace shale::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Resume, OnTheSameLayoutNoBitChanges) {
  for (const Words& precision : {Words{"train.precision=fp32"}, Words{"train.precision=fp16"},
                                 Words{"train.precision=bf16", "optimizer.state=bf16"}}) {
    SCOPED_TRACE(precision.back());
    const Words settings = precision + lasting(13) + Words{"data.shuffle=true"};
    const Trial unbroken(settings);
    unbroken.finish(2);
    const Trial trial(settings);
    trial.take_one_step(2);
    trial.finish(2, lasting(10));
    EXPECT_THAT(trial.attempt(2), FieldsAre(0, HasSubstr("Resuming after step 10")));
    expect_same_result(trial, unbroken);
  }
}

TEST(Resume, OnOtherRanksOnlyRoundingChanges) {
  const Scratch scratch;
  // A rank's piece of one of these MLP matrices is up to 2 checksum blocks, the last of them short.
  const Words large = random_model("qwen2", scratch,
                                   {{"dtype", "float32"},
                                    {"intermediate_size", 36'000},
                                    {"num_hidden_layers", 1},
                                    {"layer_types", {"full_attention"}}}) +
                      Words{"data.seq_len=8", "optimizer.lr=0.001"};
  for (const Words& model : {Words{}, large}) {
    const Words settings = model + lasting(6) + Words{"data.shuffle=true", "schedule.name=cosine"};
    const Trial unbroken(settings);
    unbroken.finish(1);
    // The rate of the first step is 0.
    const Trial untrained(settings);
    untrained.finish(1, lasting(1));
    const Trial trial(settings);
    for (const int ranks : {4, 3, 1}) trial.take_one_step(ranks);
    trial.finish(2);
    expect_steps(read_steps(trial.folder), read_steps(unbroken.folder), fp32);
    expect_weights(read_weights(trial.folder / "model"), read_weights(unbroken.folder / "model"),
                   read_weights(untrained.folder / "model"), fp32);
  }
}

TEST(Resume, FormatVersion1StaysReadable) {
  const fs::path kept = reference / "checkpoint-v1";
  for (const int ranks : {1, 3}) {
    const Trial trial({}, "checkpoint-v1");
    fs::copy(kept / "run", trial.folder, fs::copy_options::recursive);
    EXPECT_THAT(trial.attempt(ranks), FieldsAre(0, HasSubstr("Resuming after step 3\n")));
    expect_steps(read_steps(trial.folder), read_steps(kept / "unbroken"), fp32);
    expect_weights(read_weights(trial.folder / "model"), read_weights(kept / "unbroken"), read_weights(kept / "model"),
                   fp32);
  }
}

TEST(Resume, FormatVersion1StaysReadableWithAnAdapterInColumns) {
  const fs::path kept = reference / "checkpoint-v1-adapter";
  const Trial trial({}, kept.filename());
  fs::copy(kept / "run", trial.folder, fs::copy_options::recursive);
  EXPECT_THAT(trial.attempt(3), FieldsAre(0, HasSubstr("Resuming after step 3\n")));
  expect_steps(read_steps(trial.folder), read_steps(kept / "unbroken"), fp32);
}

TEST(RunFolder, AnotherRunIsRefusedAndAFinishedOneLeftAlone) {
  const Trial trial({"checkpoint.every=2", "checkpoint.keep=3"});
  trial.finish(1);
  EXPECT_THAT(trial.checkpoints(), ElementsAre(4, 6, 8));
  const auto results = files_in(trial.folder);
  const auto rows = trial.scratch.write("rows.jsonl", R"({"input_ids": [1, 2, 3]})");
  for (const auto& [setting, message] : std::map<std::string, std::string>{
           {"model.path=" + (reference / "qwen3/model").string(), "model was .*qwen2.* and is now .*qwen3"},
           {"data.train=" + rows.string(), "data was .*17 rows.* and is now .*1 row"},
           {"train.global_batch=4", "train.global_batch was 5 and is now 4"},
           {"optimizer.lr=0.5", "finished run of 8 steps; optimizer.lr was 0.01 and is now 0.5"},
           {"train.epochs=1", "finished run of 8 steps"}}) {
    EXPECT_THAT(trial.attempt(1, {setting}), FieldsAre(2, ContainsRegex(message)));
  }
  EXPECT_THAT(trial.attempt(2), FieldsAre(0, HasSubstr("holds this run, finished")));
  EXPECT_TRUE(files_in(trial.folder) == results);

  // The checkpoints speak for themselves.
  fs::remove(trial.folder / "run.json");
  EXPECT_THAT(trial.attempt(1, {"train.seed=1"}), FieldsAre(2, HasSubstr("train.seed was 0 and is now 1")));
}

TEST(RunFolder, OverwriteReplacesOtherRunsAndResumesItsOwn) {
  Trial trial({"checkpoint.every=1"});
  trial.finish(1);
  trial.settings = trial.settings + lasting(3) + Words{"train.seed=1", "output.overwrite=true"};
  trial.take_one_step(1);
  EXPECT_THAT(trial.checkpoints(), ElementsAre(1));
  EXPECT_THAT(trial.attempt(1, {"optimizer.eps=0.5", "output.export=false"}),
              FieldsAre(0, AllOf(HasSubstr("Resuming after step 1; optimizer.eps was 0.001 and is now 0.5"),
                                 HasSubstr("model is left from an earlier job"))));
  EXPECT_THAT(trial.attempt(1), FieldsAre(0, Not(HasSubstr("Resuming"))));
  EXPECT_EQ(trial.metrics().size(), 3);
}

TEST(RunFolder, ARunCutBackToItsCheckpointDropsLaterMetrics) {
  const Trial trial({"checkpoint.every=0"});
  trial.take_one_step(1);
  std::ofstream(trial.folder / "metrics.jsonl", std::ios::app) << "{\"step\": 2, \"loss\": 1}\n{\"step\": 3, \"lo";
  trial.finish(1, lasting(1));
  EXPECT_EQ(trial.metrics().size(), 1);
  // Or the checkpoint of step 1 would pass for the result.
  trial.finish(1);
  EXPECT_THAT(trial.checkpoints(), ElementsAre(1, 8));
}

TEST(Stop, SignalsAndTheTimeLimitEndInACheckpoint) {
  const Trial trial(lasting(1'000'000));
  const auto expect_stop = [&](const Outcome& outcome, const std::string& reason) {
    const int64_t last = std::ssize(trial.metrics());
    EXPECT_THAT(outcome,
                FieldsAre(75, HasSubstr(fmt::format("Stopped by {}, with a checkpoint of step {}.", reason, last))));
    EXPECT_TRUE(trial.checkpoints().contains(last));
  };
  {
    Running job(on(2), trial.command());
    ASSERT_TRUE(job.runs_until_it_says("tokens/s")) << job.output();
    EXPECT_THAT(trial.attempt(1), FieldsAre(2, HasSubstr("another job is using")));
    kill(job.pid(), SIGUSR1);
    expect_stop(job.wait(), "SIGUSR1");
  }
  {
    Running job(on(2), trial.command());
    ASSERT_TRUE(job.runs_until_it_says("tokens/s")) << job.output();
    kill(job.ranks().at(1), SIGTERM);
    expect_stop(job.wait(), "SIGTERM");
  }
  expect_stop(trial.attempt(2, {"train.time_limit_minutes=0.01"}), "train.time_limit_minutes");
  EXPECT_FALSE(fs::exists(trial.folder / "model"));
}

}  // namespace
}  // namespace shale::testing
