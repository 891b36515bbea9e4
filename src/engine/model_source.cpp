#include <shale/engine/model_source.h>
#include <shale/io/model_folder.h>

namespace shale {

ModelSource ModelSource::open(const Config::Model& model, const World& world) {
  const auto folder =
      locate_model(model.path, model.init == ModelInit::random ? Weights::not_needed : Weights::needed, world);
  std::optional<ModelSource> source;
  world.together([&] { source.emplace(folder, model.init); });
  return *std::move(source);
}

ModelSource::ModelSource(std::filesystem::path model_folder, ModelInit init)
    : folder(std::move(model_folder)), config(read_decoder_config(folder)) {
  if (init == ModelInit::random) return;
  weights.emplace(folder);
  // As in transformers, a tied head that is stored with values of its own is not tied after all.
  constexpr auto embedding = "model.embed_tokens.weight";
  constexpr auto head = "lm_head.weight";
  if (config.tied && weights->find(embedding) != nullptr && weights->find(head) != nullptr) {
    config.tied = weights->equal(embedding, head);
  }
}

std::vector<StoredTensor> ModelSource::tensors_to_export(const Module& model) const {
  std::vector<StoredTensor> tensors;
  for (const Source* source : model.tensors()) {
    if (!weights) {
      tensors.push_back({source->names.front(), config.stored_dtype, source->shape});
      continue;
    }
    for (const std::string& name : source->names) {
      if (const StoredTensor* stored = weights->find(name)) tensors.push_back(*stored);
    }
  }
  return tensors;
}

}  // namespace shale
