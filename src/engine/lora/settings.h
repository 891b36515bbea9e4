#pragma once

#include <shale/data/row_format.h>
#include <shale/data/tokenizer/regex.h>
#include <shale/engine/config.h>
#include <shale/io/spellings.h>

namespace shale {

constexpr int64_t most_lora_rank = 65536;
// PEFT trains and saves this module whole, in any adapter for classification.
constexpr auto classifier_name = "classifier";

// PEFT's adapter_config.json. Whatever would change the math and is not implemented is an InputError that names the
// key.
struct LoraSettings {
  static LoraSettings read(const std::filesystem::path& file);
  // `excluded` is a regular expression, or empty.
  static LoraSettings of(const Config::Lora::New& adapter, const std::string& base_model, Task task = Task::next_token,
                         const std::string& excluded = "");

  // The endings of modules' names, or one regular expression for whole names.
  struct Selector {
    std::vector<std::string> endings;
    std::optional<Regex> pattern;
  };
  // A value for the modules whose names end in a match.
  struct Override {
    std::string key;
    Regex pattern;
    double value;
  };

  // For messages.
  std::string where;
  // Whether it comes from the config. A stored adapter's tensors show what it matches, so its names may match nothing.
  bool typed = false;
  bool classifies = false;
  // Empty if it does not say.
  std::string base_model;
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool rslora = false;
  // In place of `targets`: every linear layer but the head.
  bool all_linear = false;
  // With transformers 5, whose experts are fused, a target such as gate_proj misses them.
  bool reaches_experts = true;
  Selector targets;
  Selector excluded;
  // When empty, all.
  std::vector<int64_t> layers;
  std::vector<std::string> modules_to_save;
  std::vector<Override> ranks;
  std::vector<Override> alphas;
  std::string json;

  // The same, with the modules that it lists under the model's own names.
  LoraSettings respelled(const Spellings& spellings) const;
  // The file's contents, with `linear_layers` in place of "all-linear", which not every reader knows.
  std::string json_for(const std::vector<std::string>& linear_layers) const;
  // The same without the base model's name, which says where it lay.
  std::string identity() const;
};

}  // namespace shale
