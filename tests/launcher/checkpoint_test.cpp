#include <numeric>
#include <random>
#include <set>

#include <gmock/gmock.h>

#include <shale/engine/checkpoint/part_writer.h>
#include <shale/engine/checkpoint/reader.h>
#include <shale/io/event_file.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/devices.h>

#include "launcher/program.h"
#include "launcher/results.h"

namespace shale::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// These tests start many short jobs, which would spend most of their time looking for networks and waking threads.
Words on(int ranks, int most_seconds = 120) {
  const Words quick{"OMP_NUM_THREADS=1", "OMPI_MCA_pml=ob1", "OMPI_MCA_ess_singleton_isolated=1"};
  return ranks == 1 ? quick : quick + mpirun(ranks, most_seconds);
}

Words lasting(int64_t steps) { return {"train.epochs=null", fmt::format("train.steps={}", steps)}; }

int number_in_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

// A run of a reference model in a folder of its own. qwen2 has 4 steps an epoch, 2 of warm-up, and then a constant
// rate.
struct Trial {
  explicit Trial(Words its_settings = {}, std::string its_family = "qwen2")
      : settings(std::move(its_settings)), family(std::move(its_family)) {}

  Words command(const Words& more = {}) const { return train_command(family, folder, settings + more); }
  Outcome attempt(int ranks, const Words& more = {}) const { return run_shale(on(ranks), command(more)); }
  void finish(int ranks, const Words& more = {}) const { run_to_success(on(ranks), command(more)); }

  void take_one_step(int ranks) const {
    scratch.write("run/STOP", "");
    EXPECT_THAT(attempt(ranks), FieldsAre(75, HasSubstr("Stopped by the STOP file")));
    EXPECT_FALSE(fs::exists(folder / "STOP"));
  }

  // Another command with the same config.
  Outcome other(const std::string& name, int ranks, const Words& operands = {}) const {
    Words words = command();
    words[0] = name;
    words.insert(words.begin() + 2, operands.begin(), operands.end());
    return run_shale(on(ranks), words);
  }

  fs::path checkpoint(int64_t step) const { return folder / fmt::format("checkpoints/step-{}", step); }

  std::set<int64_t> checkpoints() const {
    std::set<int64_t> steps;
    std::error_code none;
    for (const fs::path& entry : fs::directory_iterator(folder / "checkpoints", none)) {
      const std::string name = entry.filename();
      if (name.starts_with("step-")) steps.insert(std::stoll(name.substr(5)));
    }
    return steps;
  }

  bool is_saving() const {
    std::error_code none;
    return std::any_of(fs::directory_iterator(folder / "checkpoints", none), {},
                       [](const fs::path& entry) { return entry.extension() == ".partial"; });
  }

  // Without what depends on the clock or on the job's own past.
  std::vector<json> metrics() const {
    std::vector<json> lines;
    std::ifstream file(folder / "metrics.jsonl");
    for (std::string line; std::getline(file, line);) {
      lines.push_back(json::parse(line));
      for (const char* key : {"time", "step_seconds", "save_wait_seconds", "peak_memory_bytes"})
        lines.back().erase(key);
    }
    return lines;
  }

  Words settings;
  std::string family;
  Scratch scratch;
  fs::path folder = scratch / "run";
};

// Bit for bit on the CPU. A GPU may add in any order.
void expect_same_result(const Trial& trial, const Trial& unbroken) {
  if (device_under_test() != "cpu") return expect_steps(read_steps(trial.folder), read_steps(unbroken.folder), bf16);
  EXPECT_EQ(trial.metrics(), unbroken.metrics());
  EXPECT_TRUE(files_in(trial.folder / "model") == files_in(unbroken.folder / "model"));
  // The export is rounded, and lacks the moments and the loss scale.
  const int64_t last = *unbroken.checkpoints().rbegin();
  EXPECT_TRUE(files_in(trial.checkpoint(last)) == files_in(unbroken.checkpoint(last)));
}

// The setting for a model that is drawn at random, and differs from qwen2 by `changes`.
Words random_model(const Scratch& scratch, const json& changes) {
  json config = json::parse(contents_of(reference / "qwen2/model/config.json"));
  config.update(changes);
  return {"model.init=random",
          "model.path=" + scratch.write("shape/config.json", config.dump()).parent_path().string()};
}

void overwrite_bytes(const fs::path& file, int64_t offset, const std::string& bytes) {
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << bytes;
}

void flip_bit(const fs::path& file, int64_t offset) {
  overwrite_bytes(file, offset, std::string(1, static_cast<char>(contents_of(file).at(offset) ^ 1)));
}

TEST(Parts, HoldTheStateAsItWasWhateverTheStagingBudget) {
  const std::unique_ptr<Device> device = device_under_test() == "cuda" ? open_cuda(0) : open_cpu();
  std::vector<float> values(3 * Manifest::block_elements + 5);
  std::iota(values.begin(), values.end(), 0);
  const int64_t size = std::ssize(values);
  std::mt19937 random(0);
  for (const int64_t budget : {int64_t{0}, 9 * mib, gib}) {
    const Scratch scratch;
    const Tensor tensor = Tensor::upload(*device, values);
    device->synchronize();
    PartWriter writer(scratch / "part", {{"x", {size}, {8, size - 8}, tensor.slice_columns(8, size - 8), true},
                                         {"x", {size}, {0, 8}, tensor.slice_columns(0, 8), true}});
    writer.release_state(budget);
    kernels::clear(*device, tensor);
    device->synchronize();
    Manifest{.parts = {writer.result()}}.write(scratch.path());

    CheckpointReader reader(scratch.path());
    std::vector<float> found(size);
    for (int64_t first = 0, count = 0; first < size; first += count) {
      count = smaller(size - first, 1 + static_cast<int64_t>(random() % (2 * Manifest::block_elements)));
      reader.read("x", {first, count}, std::span(found).subspan(first, count));
    }
    EXPECT_TRUE(found == values) << budget;

    flip_bit(scratch / "part", 9 * mib);
    EXPECT_THROW(reader.read("x", {0, size}, found), DamagedCheckpoint);
  }
}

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
  const Words large = random_model(scratch, {{"dtype", "float32"},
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

TEST(Fault, AFrozenOrDeadRankEndsTheJobInTime) {
  // Tensor ranks wait on the compute stream, and shards mostly on the others.
  for (const auto& [signal, tensor] : {std::pair(SIGSTOP, 1), {SIGSTOP, 4}, {SIGKILL, 1}}) {
    const Trial trial(lasting(1'000'000) +
                      Words{"parallel.timeout_seconds=8", fmt::format("parallel.tensor={}", tensor)});
    // With the time that mpirun gives ranks by default.
    Running job(Words{"OMPI_MCA_odls_base_sigkill_timeout=1"} + on(std::max(3, tensor)), trial.command());
    ASSERT_TRUE(job.runs_until_it_says("tokens/s")) << job.output();
    kill(job.ranks().at(1), signal);
    const auto struck = Clock::now();
    const Outcome outcome = job.wait();
    EXPECT_LT(Clock::now() - struck, 8s);
    if (signal == SIGSTOP) {
      EXPECT_THAT(outcome, FieldsAre(1, ContainsRegex("rank . has been silent .* step [0-9]+, waiting for [a-z]+")));
    } else {
      // mpirun knows of a death first.
      EXPECT_THAT(outcome, FieldsAre(128 + SIGKILL, ContainsRegex("rank . .* signal 9")));
    }
  }
}

// Steps of two rows for mistral, with a model that gives NaN for one row of each step marked x.
Words poisoned_steps(const Scratch& scratch, const std::string& steps) {
  for (const auto& [name, bytes] : files_in(reference / "mistral/model")) scratch.write("model/" + name, bytes);
  const std::string file = contents_of(scratch / "model/model.safetensors");
  const int64_t header = static_cast<uint8_t>(file[0]) + 256 * static_cast<uint8_t>(file[1]);
  const int64_t end = json::parse(file.substr(8, header)).at("model.embed_tokens.weight").at("data_offsets").at(1);
  // The last value of token 156, in fp16.
  overwrite_bytes(scratch / "model/model.safetensors", 8 + header + end - 2, "\xff\x7f");
  std::string rows;
  for (const char step : steps) {
    rows += fmt::format("{{\"input_ids\": [4, 5, 6]}}\n{{\"input_ids\": [7, {}, 9]}}\n", step == 'x' ? 156 : 8);
  }
  return {"model.path=" + (scratch / "model").string(), "data.train=" + scratch.write("rows.jsonl", rows).string(),
          "train.global_batch=2"};
}

TEST(Fault, AStepThatIsNotFiniteIsSkippedAndItsSaveFollows) {
  const Scratch scratch;
  const Trial trial(poisoned_steps(scratch, "xx-x--") + Words{"checkpoint.every=4", "checkpoint.keep=9"}, "mistral");
  trial.take_one_step(2);
  EXPECT_THAT(trial.attempt(2), FieldsAre(0, HasSubstr("Step 4 was skipped")));
  EXPECT_THAT(trial.checkpoints(), ElementsAre(3, 5, 6));
  EXPECT_TRUE(trial.metrics().at(3).at("grad_norm").is_null());
  EXPECT_EQ(json::parse(contents_of(trial.checkpoint(6) / "manifest.json")).at("progress").at("updates"), 3);
  EXPECT_LT(trial.metrics().at(5).at("loss"), trial.metrics().at(2).at("loss"));
}

TEST(Fault, SeveralSuchStepsStopTheRunAndSpareTheCheckpoint) {
  const Scratch scratch;
  const Trial trial(poisoned_steps(scratch, "---xxx-") + Words{"checkpoint.every=1", "checkpoint.keep=1"}, "mistral");
  for (const char* precision : {"train.precision=fp32", "train.precision=fp16"}) {
    EXPECT_THAT(trial.attempt(2, {precision}), FieldsAre(1, HasSubstr("not finite in 3 steps in a row, up to step 6")));
    // No finite step came of the state after step 3.
    EXPECT_THAT(trial.checkpoints(), ElementsAre(2));
  }
  EXPECT_FALSE(fs::exists(trial.folder / "model"));
}

TEST(Fault, OutOfMemorySaysHowMuchAndWhatHelps) {
  const Scratch scratch;
  const Trial trial(random_model(scratch, {{"hidden_size", 16384}, {"intermediate_size", 1 << 24}}) +
                    Words{"train.check_memory=false"});
  EXPECT_THAT(trial.attempt(2),
              FieldsAre(1, ContainsRegex("out of memory: [0-9]{7} MiB more .*optimizer.state.*ranks")));
}

TEST(Fault, ADamagedCheckpointGivesWayToTheOneBefore) {
  const Words settings = lasting(5) + Words{"checkpoint.every=2"};
  const Trial unbroken(settings);
  unbroken.finish(2);
  const Trial sound(settings);
  sound.finish(2, lasting(4));

  const fs::path part = "rank-1.safetensors";
  const auto size = static_cast<int64_t>(fs::file_size(sound.checkpoint(4) / part));
  const std::vector<std::pair<std::string, std::function<void(fs::path)>>> damages{
      {"mean_square/.* in .*rank-1.safetensors does not match", [&](auto at) { flip_bit(at / part, size - 1); }},
      {"header of .*rank-1.safetensors does not match", [&](auto at) { flip_bit(at / part, 20); }},
      {"manifest.json does not match", [&](auto at) { flip_bit(at / "manifest.json", 300); }},
      {"rank-1.safetensors has 100 bytes", [&](auto at) { fs::resize_file(at / part, 100); }},
      {"rank-1.safetensors is missing", [&](auto at) { fs::remove(at / part); }},
      {"it holds step 2", [&](auto at) {
         fs::copy(sound.checkpoint(2), at, fs::copy_options::overwrite_existing | fs::copy_options::recursive);
       }}};
  for (const auto& [message, damage] : damages) {
    const Trial trial(settings);
    fs::copy(sound.folder, trial.folder, fs::copy_options::recursive);
    damage(trial.checkpoint(4));
    EXPECT_THAT(trial.attempt(2),
                FieldsAre(0, ContainsRegex("step 4 is damaged.*" + message + ".*Resuming after step 2")));
    EXPECT_TRUE(fs::exists(trial.folder / "checkpoints/damaged-step-4"));
    expect_same_result(trial, unbroken);
  }

  fs::remove(sound.checkpoint(4) / "manifest.json");
  flip_bit(sound.checkpoint(2) / part, size / 2);
  const auto remains = files_in(sound.folder);
  EXPECT_THAT(refusal_of(sound.command()), ContainsRegex("no checkpoint in .* is sound"));
  EXPECT_TRUE(files_in(sound.folder) == remains);
}

// After one step, `attempt` lacks the room for a second checkpoint.
void expect_to_survive(const std::string& fault, const std::function<Outcome(const Trial&)>& attempt) {
  const Trial trial({"checkpoint.every=2", "checkpoint.keep=1"});
  trial.take_one_step(1);
  const auto saved = files_in(trial.folder / "checkpoints");
  EXPECT_THAT(attempt(trial), FieldsAre(1, ContainsRegex("cannot save the checkpoint of step 2: .*" + fault)));
  EXPECT_TRUE(files_in(trial.folder / "checkpoints") == saved);
  trial.finish(1);
  expect_steps(read_steps(trial.folder), read_steps(reference / "qwen2"), fp32);
}

TEST(Fault, AFullDiskSparesTheLastCheckpoint) {
  if (std::system("unshare -Urm mount -t tmpfs none /tmp") != 0) GTEST_SKIP() << "this user may not mount a tmpfs";
  expect_to_survive("No space left", [](const Trial& trial) {
    const std::string on_small_disk = R"(mv "$0" "$0.before" && mkdir "$0" && mount -t tmpfs -o size=800k none "$0" &&
      cp -r "$0.before/." "$0" && "$@"; status=$?
      cp -r "$0" "$0.after" && umount "$0" && mv -T "$0.after" "$0" && exit $status)";
    return run_shale(Words{"unshare", "-Urm", "sh", "-c", on_small_disk, trial.folder, "env"} + on(2), trial.command());
  });
}

TEST(Fault, ALimitOnFileSizeSparesTheLastCheckpoint) {
  expect_to_survive("File too large", [](const Trial& trial) {
    return run_shale(on(1) + Words{"prlimit", "--fsize=200000"}, trial.command());
  });
}

TEST(Fault, AReadOnlyFolderIsRefusedBeforeTheFirstStep) {
  const Words bound_by_modes =
      getuid() == 0 ? Words{"setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"} : Words{};
  const Trial trial;
  trial.take_one_step(1);
  const auto results = files_in(trial.folder);
  for (const fs::path& folder : {trial.folder, trial.folder / "checkpoints"}) {
    fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
    EXPECT_THAT(run_shale(on(1) + bound_by_modes, trial.command()),
                FieldsAre(2, AllOf(HasSubstr("cannot write to output.dir"), Not(HasSubstr("tokens/s")))));
    fs::permissions(folder, fs::perms::owner_write, fs::perm_options::add);
    EXPECT_TRUE(files_in(trial.folder) == results);
  }
}

TEST(Export, GivesTheNewestCheckpointOrElseTheModel) {
  const Trial trial({}, "qwen3");
  EXPECT_THAT(trial.other("export", 1, {trial.scratch / "source"}), FieldsAre(0, HasSubstr("qwen3/model to")));
  const WeightsByName copy = read_weights(trial.scratch / "source");
  for (const auto& [name, weight] : read_weights(reference / "qwen3/model")) {
    EXPECT_TRUE(copy.at(name).values == weight.values) << name;
  }
  EXPECT_FALSE(fs::exists(trial.folder));

  trial.finish(3);
  EXPECT_THAT(trial.other("export", 2, {trial.scratch / "trained"}), FieldsAre(0, HasSubstr("step-4 to")));
  EXPECT_TRUE(files_in(trial.scratch / "trained") == files_in(trial.folder / "model"));
  EXPECT_THAT(trial.other("export", 1, {trial.scratch / "source"}), FieldsAre(2, HasSubstr("is not empty")));
}

std::string first_rows(const Scratch& scratch, int count) {
  std::ifstream file(reference / "qwen2/rows.jsonl");
  std::string rows;
  for (std::string line; count-- > 0 && std::getline(file, line);) rows += line + "\n";
  return "data.eval=" + scratch.write("rows.jsonl", rows).string();
}

double loss_in(const Outcome& outcome) {
  const size_t at = outcome.output.find(": loss ");
  if (outcome.status != 0 || at == std::string::npos) throw Error("no loss in:\n{}", outcome.output);
  return std::stod(outcome.output.substr(at + 7));
}

TEST(Evaluation, MatchesTransformersOnTheRowsOfTheFirstStep) {
  const Scratch scratch;
  EXPECT_NEAR(loss_in(Trial({first_rows(scratch, 5)}).other("eval", 2)), read_steps(reference / "qwen2").at(0).loss,
              fp32.loss);
  EXPECT_THAT(Trial().other("eval", 1), FieldsAre(2, HasSubstr("Set data.eval")));
}

TEST(Evaluation, CountsEachRowOnceAndLeavesTrainingAlone) {
  const Scratch scratch;
  const Trial trial({first_rows(scratch, 7), "train.eval_every=3"});
  const double before = loss_in(trial.other("eval", 1));
  trial.finish(3);
  std::map<int64_t, double> losses;
  for (const json& line : trial.metrics()) {
    if (line.contains("eval_loss")) losses[line.at("step")] = line.at("eval_loss");
  }
  using ::testing::Key;
  EXPECT_THAT(losses, ElementsAre(Key(0), Key(3), Key(6), Key(8)));
  EXPECT_NEAR(losses[0], before, 1e-5);
  EXPECT_NEAR(losses[8], loss_in(trial.other("eval", 1)), 1e-5);

  const Trial plain;
  plain.finish(3);
  expect_steps(read_steps(trial.folder), read_steps(plain.folder), fp32);
  if (device_under_test() == "cpu") {
    EXPECT_TRUE(files_in(trial.checkpoint(8)) == files_in(plain.checkpoint(8)));
  }
}

TEST(EventFile, HasTheBytesThatTensorBoardWrites) {
  const Scratch scratch;
  EventFile(scratch.path(), 1.5).append(300, 2.5, {{"loss", 0.25}, {"lr", -2}});
  std::string hex;
  for (const char byte : contents_of(scratch / "events.out.tfevents.1.500.shale"))
    hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  // From the RecordWriter of TensorBoard 2.22: each record is a length, its checksum, an Event, and its checksum.
  EXPECT_EQ(hex,
            "1800000000000000a37f4b2209000000000000f83f1a0d627261696e2e4576656e743a322a28646c"
            "2600000000000000734fe30009000000000000044010ac022a180a0b0a046c6f7373150000803e0a090a026c7215000000c0"
            "a1a7cf2d");
}

// A field of /proc/PID/status; empty once the process is gone.
std::string status_of(pid_t process, const std::string& key) {
  std::istringstream status(contents_of(fmt::format("/proc/{}/status", process)));
  std::string word;
  while (status >> word && word != key) {
  }
  return status >> word ? word : "";
}

// scripts/soak runs these two for longer.
TEST(Soak, KillsLoseNothing) {
  const int wanted = number_in_environment("SHALE_TEST_KILLS", 6);
  std::mt19937 random(number_in_environment("SHALE_TEST_SEED", 0));
  const Words settings = lasting(24) + Words{"data.shuffle=true", "schedule.name=cosine",   "checkpoint.every=2",
                                             "checkpoint.keep=1", "data.eval_fraction=0.2", "train.eval_every=5"};
  const Trial unbroken(settings);
  Running timed(on(2), unbroken.command());
  ASSERT_TRUE(timed.runs_until_it_says("Model:")) << timed.output();
  const auto started = Clock::now();
  ASSERT_TRUE(timed.runs_until_it_says("Exported")) << timed.output();
  const auto duration = Clock::now() - started;
  timed.wait();

  int kills = 0;
  std::map<std::string, int> counts;
  for (; kills < wanted && !HasFailure(); ++counts["runs"]) {
    const Trial trial(settings);
    const auto exporting = [&] { return fs::exists(trial.folder / ".model.partial"); };
    const auto newest = [&] { return trial.checkpoints().empty() ? 0 : *trial.checkpoints().rbegin(); };
    while (kills < wanted && !HasFailure()) {
      const int64_t saved = newest();
      const bool was_saving = trial.is_saving();
      const bool was_exporting = exporting();
      const auto aim = random() % 5;
      const auto victim = random() % 3;
      const auto delay = duration * static_cast<int>(random() % 1000) / 3000;

      Running job(on(2), trial.command());
      job.runs_until_it_says("Model:");
      const std::vector<pid_t> ranks = job.ranks();
      const auto due = Clock::now() + delay;
      const auto moment = [&] {
        if (aim == 0) return exporting() && !was_exporting;
        return Clock::now() >= due && (aim > 2 || (trial.is_saving() && (!was_saving || newest() > saved)));
      };
      if (job.runs_until(moment, 1ms) && ranks.size() == 2) kill(victim == 2 ? job.pid() : ranks[victim], SIGKILL);
      const Outcome outcome = job.wait();
      // Without mpirun, the ranks must end by themselves.
      for (const auto deadline = Clock::now() + 30s; const pid_t rank : ranks) {
        for (; std::string("Z").find(status_of(rank, "State:")) != 0; std::this_thread::sleep_for(10ms)) {
          ASSERT_LT(Clock::now(), deadline);
        }
      }
      EXPECT_THAT(outcome.output, Not(HasSubstr("damaged")));
      EXPECT_GE(newest(), saved);
      if (outcome.status == 0) break;
      ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.output;
      ++kills;
      ++counts[victim == 2 ? "of mpirun" : "of a rank"];
      counts["left a save half done"] += trial.is_saving();
      counts["left an export half done"] += exporting();
      if (outcome.output.find("holds this run, finished") != std::string::npos) break;
    }
    trial.finish(2);
    expect_same_result(trial, unbroken);
  }
  std::cout << kills << " kills: " << json(counts) << "\n";
}

TEST(Soak, SavesLeakNothing) {
  const int saves = number_in_environment("SHALE_TEST_SAVES", 100);
  const Trial trial(lasting(1'000'000) + Words{"checkpoint.every=1"});
  Running job(on(2, 120 + saves), trial.command());
  // The least of several looks, since a save under way holds some of both.
  const auto usage_after = [&](int64_t step) {
    EXPECT_TRUE(job.runs_until(
        [&] { return std::ranges::count(contents_of(trial.folder / "metrics.jsonl"), '\n') >= step; }, 50ms))
        << job.output();
    const std::vector<pid_t> ranks = job.ranks();
    std::pair<int64_t, int64_t> least{INT64_MAX, INT64_MAX};
    for (int look = 0; look < 50; ++look, std::this_thread::sleep_for(5ms)) {
      int64_t kibibytes = 0;
      int64_t descriptors = 0;
      for (const pid_t rank : ranks) {
        kibibytes += std::stoll(status_of(rank, "VmRSS:"));
        descriptors += std::distance(fs::directory_iterator(fmt::format("/proc/{}/fd", rank)), {});
      }
      least = {std::min(least.first, kibibytes), std::min(least.second, descriptors)};
    }
    std::cout << fmt::format("after {} saves, both ranks hold {} KiB and {} descriptors\n", step, least.first,
                             least.second);
    return least;
  };
  constexpr int settled = 50;
  const auto [memory, descriptors] = usage_after(settled);
  usage_after(settled + saves / 2);
  // One save's state is 500 KiB, and one descriptor a save would be `saves` of them.
  EXPECT_THAT(usage_after(settled + saves), FieldsAre(::testing::Le(memory + 2048), ::testing::Le(descriptors + 2)));
  kill(job.pid(), SIGUSR1);
  EXPECT_EQ(job.wait().status, 75);
  EXPECT_EQ(std::distance(fs::directory_iterator(trial.folder / "checkpoints"), {}), 2);
}

}  // namespace
}  // namespace shale::testing
