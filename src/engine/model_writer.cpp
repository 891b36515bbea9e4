#include <algorithm>

#include <nlohmann/json.hpp>

#include <shale/engine/lora/apply.h>
#include <shale/engine/model_writer.h>
#include <shale/io/json.h>
#include <shale/io/model_folder.h>

namespace shale {

ModelWriter::ModelWriter(const Module& model, const ModelSource& source, Form form,
                         const std::filesystem::path& destination)
    : folder_(destination) {
  form == Form::model ? begin_model(model, source) : begin_adapter(model, source);
}

void ModelWriter::write(const Source& tensor, int64_t first, std::span<const float> values) {
  const auto [begin, end] = names_.equal_range(tensor.names.front());
  for (auto name = begin; name != end; ++name) writer_->write(name->second, first, values);
}

void ModelWriter::commit() {
  writer_->finish();
  folder_.commit();
}

void ModelWriter::add(const Source& tensor, const std::string& name, DType dtype) {
  if (!names_.contains(tensor.names.front())) tensors_.push_back(&tensor);
  names_.emplace(tensor.names.front(), name);
  stored_.push_back({name, dtype, tensor.shape});
}

// Under the names and in the dtypes that the source has.
void ModelWriter::begin_model(const Module& model, const ModelSource& source) {
  for (const Source* tensor : model.tensors()) {
    if (is_lora_tensor(tensor->names.front())) continue;
    DType dtype = source.config.stored_dtype;
    for (const std::string& name : source.names_in_base(*tensor)) {
      const StoredTensor* stored = source.weights ? source.weights->find(name) : nullptr;
      if (stored != nullptr) dtype = stored->dtype;
      if (stored != nullptr && std::ranges::count(tensor->names, name) > 0) add(*tensor, name, dtype);
    }
    if (!names_.contains(tensor->names.front())) add(*tensor, tensor->names.front(), dtype);
  }
  writer_.emplace(folder_.path(), stored_);
  copy_model_files(source.folder, folder_.path());
  if (!source.untied_by_adapter) return;
  Json config = read_json(source.folder / config_file);
  config["tie_word_embeddings"] = false;
  write_file(folder_.path() / config_file, config.dump(2) + "\n");
}

void ModelWriter::begin_adapter(const Module& model, const ModelSource& source) {
  const std::vector<const Source*> trained = model.trained_tensors();
  for (const Source* tensor : model.tensors()) {
    const std::optional<ModelSource::Origin> origin = source.origin_of(*tensor);
    if (origin && origin->tensor->name.starts_with(ModelSource::adapter_prefix)) {
      // Frozen ones too, which replace the base model's. One of them may serve both a head and an embedding.
      const auto& [name, dtype, shape] = *origin->tensor;
      if (std::ranges::count(stored_, name, &StoredTensor::name) == 0) add(*tensor, name, dtype);
    } else if (std::ranges::count(trained, tensor) > 0) {
      add(*tensor, ModelSource::adapter_prefix + tensor->names.front(), origin ? origin->tensor->dtype : DType::f32);
    }
  }
  writer_.emplace(folder_.path(), stored_, adapter_weights_file);
  write_file(folder_.path() / adapter_config_file, source.lora->json_for(adapted_layers(model)));
}

}  // namespace shale
