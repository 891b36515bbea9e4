#include <cstdio>
#include <functional>
#include <map>
#include <regex>

#include <CLI/CLI.hpp>

#include <shale/engine/doctor.h>
#include <shale/engine/evaluation.h>
#include <shale/engine/export.h>
#include <shale/engine/generate/commands.h>
#include <shale/engine/plan/report.h>
#include <shale/engine/plan/search.h>
#include <shale/engine/show_data.h>
#include <shale/engine/trainer.h>
#include <shale/launcher/config_yaml.h>
#include <shale/launcher/program.h>

namespace shale {
namespace {

enum ExitStatus : uint8_t { done = 0, failed = 1, bad_input = 2, requeue = 75 };

void print_error(const std::string& message) {
  std::fflush(stdout);
  std::fputs(fmt::format("shale: error: {}\n", message).c_str(), stderr);
}

// Rank 0 alone reads the file, so that all ranks run the same config, and it is the one saved with the results.
std::string share_config(const std::string& file, const std::vector<std::string>& overrides, Purpose purpose,
                         const World& world) {
  std::string yaml;
  world.on_first_rank([&] { yaml = to_yaml(read_config(file, overrides, purpose)); });
  return world.broadcast(yaml);
}

// Otherwise a forgotten folder would take the name of the first override.
std::string refuse_setting(const std::string& folder) {
  if (!std::regex_search(folder, std::regex(R"(^\w+\.[\w.]+=)"))) return {};
  return fmt::format("{0} is a setting, and the folder comes before those (if it is the folder, write ./{0})", folder);
}

void add_plan_options(CLI::App& command, PlanOptions& options) {
  const std::map<std::string, double> units{{"b", 1},        {"mb", 1e6},     {"gb", 1e9},    {"tb", 1e12},
                                            {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  command.add_option("--ranks", options.ranks, "How many ranks the job will have (1)")
      ->check(CLI::Range(1, most_planned_ranks));
  command
      .add_option_function<double>(
          "--memory", [&options](double bytes) { options.memory = static_cast<int64_t>(bytes); },
          "Of each rank's device, such as 80GiB: also find settings that fit")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->check(CLI::Range(0x1p20, 0x1p60, "1MiB or more"));
  command.add_flag("--json", options.json, "Print JSON, with sizes in bytes");
}

void add_generate_options(CLI::App& command, GenerateOptions& options) {
  CLI::App* input = command.add_option_group("What to answer")->require_option(1);
  CLI::Option* prompt =
      input->add_option("--prompt", options.prompt, "One prompt, whose answer is printed as it comes");
  CLI::Option* prompts = input->add_option("--prompts", options.prompts, "A JSONL file of prompts");
  CLI::Option* output =
      command.add_option("--output", options.output, "The JSONL file for their answers")->needs(prompts);
  prompts->needs(output);
  command.add_flag("--overwrite", options.overwrite, "Replace that file if it exists")->needs(output);
  command.add_option("--image", options.images, "A picture that goes with the prompt; it may be given several times")
      ->needs(prompt)
      ->allow_extra_args(false);
  command.add_flag("--raw", options.raw, "Continue the prompt, without the chat template")->needs(prompt);
}

int launch(int argc, char** argv) {
  CLI::App app("Trains Hugging Face models, sharded over the ranks that mpirun or srun starts.", "shale");
  app.set_version_flag("--version", "shale " SHALE_VERSION);
  // At most one, so that a misspelt command is reported as such and not as a missing one.
  app.require_subcommand(0, 1);

  std::string file;
  std::vector<std::string> overrides;
  const auto add_config_command = [&](const char* name, const char* description, std::string* folder = nullptr) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("CONFIG", file, "A YAML file")->required();
    if (folder != nullptr) command->add_option("OUT", *folder, "A new folder")->required()->check(refuse_setting);
    command->add_option("OVERRIDES", overrides, "Settings that replace the file's, each as section.key=value");
    return command;
  };
  add_config_command("train", "Train a model, and export it as a Hugging Face folder");
  const CLI::App* eval_command = add_config_command("eval", "Find the loss of the newest checkpoint, or of the model");
  std::string destination;
  bool merge_lora = false;
  CLI::App* export_command =
      add_config_command("export", "Write the newest checkpoint as a Hugging Face folder", &destination);
  export_command->add_flag("--merge-lora", merge_lora, "Write the whole model, with its adapter added to the weights");

  PlanOptions planning;
  CLI::App* plan_command = add_config_command("plan", "Find what a job needs, with no weights, data or GPU");
  add_plan_options(*plan_command, planning);

  GenerateOptions generating;
  CLI::App* generate_command = add_config_command("generate", "Answer prompts");
  add_generate_options(*generate_command, generating);
  std::string system_prompt;
  CLI::App* chat_command = add_config_command("chat", "Hold a conversation in the terminal");
  chat_command->add_option("--system", system_prompt, "The system prompt");

  ShowDataOptions showing;
  CLI::App* data_command = add_config_command("data", "Show rows as the model will see them, with the targets marked");
  CLI::Option* output = data_command->add_option("--output", showing.output, "Write all rows to this file, as JSONL");
  data_command->add_flag("--overwrite", showing.overwrite, "Replace that file if it exists")->needs(output);
  data_command->add_option("--rows", showing.rows, "How many rows to show (3)")
      ->check(CLI::NonNegativeNumber)
      ->excludes(output);
  data_command->add_flag("--eval", showing.eval, "Take the rows that are evaluated, not those that are trained on");

  const std::map<std::string, DeviceChoice> devices{
      {"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}};
  std::string device = "auto";
  CLI::App* doctor_command = app.add_subcommand("doctor", "Show devices and libraries, and test every collective");
  doctor_command->add_option("--device", device, "The device to examine")->check(CLI::IsMember(devices));

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& mistake) {
    return run_ranks(
        [&](const World&) { throw SharedFailure(fmt::format("{}; see shale --help", mistake.what()), true); });
  }
  if (doctor_command->parsed()) return run_ranks([&](const World& world) { doctor(devices.at(device), world); });
  Ending ending = Ending::finished;
  const int status = run_ranks([&](const World& world) {
    const Purpose purpose = plan_command->parsed() || generate_command->parsed() || chat_command->parsed()
                                ? Purpose::model_only
                                : Purpose::run;
    const std::string yaml = share_config(file, overrides, purpose, world);
    const Config config = parse_config(yaml, file, {}, purpose);
    if (plan_command->parsed()) return show_plan(config, planning, world);
    if (generate_command->parsed()) return answer_prompts(config, generating, world);
    if (chat_command->parsed()) return chat(config, system_prompt, world);
    if (data_command->parsed()) return show_data(config, showing, world);
    if (eval_command->parsed()) return evaluate(config, world);
    if (export_command->parsed()) return export_checkpoint(config, destination, merge_lora, world);
    ending = train(config, yaml, world);
  });
  return ending == Ending::stopped_with_checkpoint ? requeue : status;
}

}  // namespace

int run_ranks(const std::function<void(const World&)>& command) {
  const World world;
  try {
    world.or_abort([&] { command(world); });
    return done;
  } catch (const SharedFailure& failure) {
    if (world.rank() == 0) print_error(failure.what());
    // mpirun kills the job as soon as one rank has failed, so none may leave before the message is out.
    world.barrier();
    return failure.bad_input() ? bad_input : failed;
  }
}

int run_program(int argc, char** argv) {
  try {
    return launch(argc, argv);
  } catch (const std::exception& error) {
    print_error(error.what());
    return failed;
  }
}

bool train(const Config& config, const World& world, const Architecture& architecture) {
  Config checked = config;
  if (checked.data.train.empty() && architecture.open_rows) checked.data.train = {architecture.description};
  check_config(checked, world, Purpose::run);
  return train(config, to_yaml(config), world, &architecture) == Ending::finished;
}

}  // namespace shale
