#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include <shale/engine/lora/apply.h>
#include <shale/engine/model_source.h>
#include <shale/io/hub/settings.h>
#include <shale/io/model_folder.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

const std::string embedding = "model.embed_tokens.weight";
const std::string head = "lm_head.weight";

// The name of a model on the hub, without its owner, since mirrors have others. Empty for a folder.
std::string hub_name(const std::string& path_or_hub_id) {
  const std::optional<HubId> id = HubId::parse(path_or_hub_id);
  std::error_code absent;
  if (!id || id->repository.find('/') == std::string::npos || fs::exists(path_or_hub_id, absent)) return "";
  std::string name = fs::path(id->repository).filename();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

}  // namespace

ModelSource ModelSource::open(const Config& config, const World& world, Weights weights) {
  if (config.model.init == ModelInit::random) weights = Weights::not_needed;
  ModelSource source;
  // The small download first, so that a fault in it does not wait for the other.
  const fs::path adapter = config.lora.path.empty() ? "" : locate_model(config.lora.path, Weights::of_adapter, world);
  world.together([&] { source.open_adapter(config, adapter); });
  source.folder = locate_model(config.model.path, weights, world);
  world.together([&] {
    source.config = read_decoder_config(source.folder);
    bool& tied = source.config.tied;
    if (weights == Weights::needed) {
      const WeightReader& files = source.weights.emplace(source.folder);
      // As in transformers, a tied head that is stored with values of its own is not tied after all.
      if (tied && files.find(embedding) != nullptr && files.find(head) != nullptr) tied = files.equal(embedding, head);
    }
    const auto changed = [&](const std::string& name) { return lora_changes(*source.lora, module_of(name)); };
    source.untied_by_adapter = tied && source.lora && (changed(head) || changed(embedding));
    tied = tied && !source.untied_by_adapter;
  });
  return source;
}

void ModelSource::open_adapter(const Config& run, const fs::path& adapter_folder) {
  if (run.lora.fresh.rank) lora = LoraSettings::of(run.lora.fresh, run.model.path);
  if (adapter_folder.empty()) return;
  lora = LoraSettings::read(adapter_folder / adapter_config_file);
  adapter_weights.emplace(adapter_folder, adapter_weights_file);
  // Shapes cannot tell a model from its instruction-tuned twin.
  const std::string wanted = hub_name(lora->base_model);
  const std::string given = hub_name(run.model.path);
  if (wanted.empty() || given.empty() || wanted == given) return;
  throw InputError(
      "{}: the adapter was made for {}, but model.path is {}. Use that model; or, if you mean it, change "
      "base_model_name_or_path in a copy of the adapter",
      lora->where, lora->base_model, run.model.path);
}

std::unique_ptr<Decoder> ModelSource::declare(const Config& run) const {
  auto model = std::make_unique<Decoder>(config, run.train.precision == Precision::fp8);
  if (lora) apply_lora(*lora, run.lora.quantize, *model);
  return model;
}

std::vector<std::string> ModelSource::names_in_base(const Source& source) const {
  const std::string& name = source.names.front();
  return untied_by_adapter && (name == head || name == embedding) ? std::vector{embedding, head} : source.names;
}

std::optional<ModelSource::Origin> ModelSource::origin_of(const Source& source) const {
  const std::vector<std::string> base_names = names_in_base(source);
  std::vector<std::string> adapter_names;
  for (const std::string& name : source.names) adapter_names.push_back(adapter_prefix + name);
  // PEFT stores a head that has an adapter, and loads it over the model's.
  for (const std::string& name : base_names) {
    adapter_names.push_back(adapter_prefix + module_of(name) + ".base_layer" + name.substr(name.rfind('.')));
  }
  const auto find = [](const std::optional<WeightReader>& files, const std::vector<std::string>& names) {
    std::optional<Origin> found;
    for (const std::string& name : names) {
      if (!found && files && files->find(name) != nullptr) found = Origin{&*files, files->find(name)};
    }
    return found;
  };
  const std::optional<Origin> in_adapter = find(adapter_weights, adapter_names);
  return in_adapter ? in_adapter : find(weights, base_names);
}

std::vector<std::string> ModelSource::match(const Module& model) const {
  for (const Source* source : model.trained_tensors()) {
    const std::string name = adapter_prefix + source->names.front();
    if (adapter_weights && adapter_weights->find(name) == nullptr) refuse_adapter("lacks the tensor " + name);
  }

  std::set<std::string> used;
  for (const Source* source : model.tensors()) {
    const std::optional<Origin> origin = origin_of(*source);
    if (!origin && (!weights || is_lora_tensor(source->names.front()))) continue;
    if (!origin) {
      throw InputError(
          "{}: the weights lack the tensor {}, which config.json calls for. Download the model again, or "
          "use the config.json that came with these weights",
          folder.string(), source->names.front());
    }
    const auto& [name, dtype, shape] = *origin->tensor;
    if (shape != source->shape && name.starts_with(adapter_prefix)) {
      refuse_adapter(fmt::format("has the tensor {} in the shape {}, not {}", name, shape, source->shape));
    }
    if (shape != source->shape) {
      throw InputError(
          "{}: the tensor {} has the shape {}, but config.json calls for {}. Use the config.json that came "
          "with these weights",
          origin->files->file_of(name).string(), name, shape, source->shape);
    }
    used.insert(name);
    for (const std::string& other : names_in_base(*source)) used.insert(other);
  }

  const auto left_over = [&](const std::optional<WeightReader>& files) {
    std::vector<std::string> names;
    for (const StoredTensor& stored : files ? files->tensors() : std::vector<StoredTensor>()) {
      // Older files hold buffers that follow from the config.
      const bool buffer = stored.name.ends_with("rotary_emb.inv_freq") || stored.name.ends_with("position_ids");
      if (!used.contains(stored.name) && !buffer) names.push_back(stored.name);
    }
    return names;
  };
  if (const std::vector<std::string> unused = left_over(adapter_weights); !unused.empty()) {
    refuse_adapter(fmt::format("has the tensor {}, which matches nothing", unused.front()));
  }
  return left_over(weights);
}

void ModelSource::refuse_adapter(const std::string& fault) const {
  throw InputError("the adapter in {} {}. It does not fit {} and its own adapter_config.json{}",
                   fs::path(lora->where).parent_path().string(), fault, folder.string(),
                   lora->base_model.empty() ? "" : ", which says that it was made for " + lora->base_model);
}

}  // namespace shale
