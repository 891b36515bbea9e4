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
  // Adapters name the quantized copy that they were trained over.
  for (const std::string_view ending : {"-bnb-4bit", "-bnb-8bit", "-unsloth"}) {
    if (name.ends_with(ending)) name.resize(name.size() - ending.size());
  }
  return name.starts_with("meta-") ? name.substr(5) : name;
}

std::optional<ModelSource::Origin> find(const std::optional<WeightReader>& files,
                                        const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (files && files->find(name) != nullptr) return ModelSource::Origin{&*files, files->find(name)};
  }
  return std::nullopt;
}

}  // namespace

void ModelSource::Origin::read(const Window& part, std::span<float> values) const {
  // Narrow runs are not worth a call each: some rows are read whole, and the columns are picked from them.
  const int64_t at_once = part.has_narrow_runs() ? larger(mib / part.stride, 1) * part.width : part.count;
  std::vector<float> rows;
  for (int64_t done = 0; done < part.count; done += at_once) {
    const Window some = part.slice(done, smaller(at_once, part.count - done));
    rows.resize(part.has_narrow_runs() ? some.end() - some.first : 0);
    files->read(tensor->name, offset + some.first, rows);
    some.each_run([&](int64_t at, int64_t first, int64_t count) {
      if (rows.empty()) return files->read(tensor->name, offset + first, values.subspan(done + at, count));
      std::copy_n(&rows[first - some.first], count, &values[done + at]);
    });
  }
}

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
  const auto of_expert = [](const StoredTensor& tensor) { return tensor.name.find(".experts.") != std::string::npos; };
  lora->reaches_experts = std::ranges::any_of(adapter_weights->tensors(), of_expert);
  // Shapes cannot tell a model from its instruction-tuned twin.
  const std::string wanted = hub_name(lora->base_model);
  const std::string given = hub_name(run.model.path);
  if (wanted.empty() || given.empty() || wanted == given) return;
  throw InputError(
      "{}: the adapter was made for {}, but model.path is {}. Use that model; or, if you mean it, change "
      "base_model_name_or_path in a copy of the adapter",
      lora->where, lora->base_model, run.model.path);
}

std::unique_ptr<Decoder> ModelSource::declare(const Config& run, const Partition& partition) const {
  auto model = std::make_unique<Decoder>(config, run.train.precision == Precision::fp8, partition);
  if (lora) apply_lora(*lora, run.lora.quantize, *model);
  if (lora && run.parallel.expert > 1) check_experts_are_alike(*model);
  return model;
}

std::vector<std::string> ModelSource::names_in_base(const Source& source) const {
  const std::string& name = source.names.front();
  return untied_by_adapter && (name == head || name == embedding) ? std::vector{embedding, head} : source.names;
}

std::optional<ModelSource::Origin> ModelSource::origin_in_base(const Source& source) const {
  std::optional<Origin> origin = find(weights, names_in_base(source));
  if (origin || !source.alias) return origin;
  origin = find(weights, {source.alias->name});
  if (origin) origin->offset = source.alias->offset;
  return origin;
}

std::optional<ModelSource::Origin> ModelSource::origin_of(const Source& source) const {
  const std::vector<std::string> base_names = names_in_base(source);
  std::vector<std::string> adapter_names;
  for (const std::string& name : source.names) adapter_names.push_back(adapter_prefix + name);
  // PEFT stores a head that has an adapter, and loads it over the model's.
  for (const std::string& name : base_names) {
    adapter_names.push_back(adapter_prefix + module_of(name) + ".base_layer" + name.substr(name.rfind('.')));
  }
  const std::optional<Origin> in_adapter = find(adapter_weights, adapter_names);
  return in_adapter ? in_adapter : origin_in_base(source);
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
    const Shape& wanted = source->alias && source->alias->name == name ? source->alias->shape : source->shape;
    if (shape != wanted && name.starts_with(adapter_prefix)) {
      refuse_adapter(fmt::format("has the tensor {} in the shape {}, not {}", name, shape, wanted));
    }
    if (shape != wanted) {
      throw InputError(
          "{}: the tensor {} has the shape {}, but config.json calls for {}. Use the config.json that came "
          "with these weights",
          origin->files->file_of(name).string(), name, shape, wanted);
    }
    used.insert(name);
    for (const std::string& other : names_in_base(*source)) used.insert({other, adapter_prefix + other});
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
