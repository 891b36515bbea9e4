#include <nlohmann/json.hpp>

#include <shale/data/chat/sources.h>
#include <shale/engine/lora/apply.h>
#include <shale/engine/model_writer.h>
#include <shale/io/model_folder.h>

namespace shale {

ModelWriter::ModelWriter(const Module& model, const ModelSource& source, Form form, const Config& run,
                         const std::filesystem::path& destination)
    : folder_(destination) {
  form == Form::model ? begin_model(model, source) : begin_adapter(model, source);
  if (!run.data.chat_template.empty()) write_chat_template(source, run.data.chat_template);
}

void ModelWriter::write(const std::string& tensor, const Window& part, std::span<const float> values) {
  if (part.has_narrow_runs()) {
    if (gathered_count_ == 0) gathered_first_ = part.first;
    gathered_.resize(larger(std::ssize(gathered_), part.end() - gathered_first_));
    part.each_run([&](int64_t at, int64_t first, int64_t count) {
      std::copy_n(&values[at], count, &gathered_[first - gathered_first_]);
    });
    if ((gathered_count_ += part.count) < std::ssize(gathered_)) return;
    return write(tensor, {gathered_first_, std::exchange(gathered_count_, 0)}, std::exchange(gathered_, {}));
  }
  const auto [begin, end] = places_.equal_range(tensor);
  for (auto place = begin; place != end; ++place) {
    part.each_run([&](int64_t at, int64_t first, int64_t count) {
      writer_->write(place->second.first, place->second.second + first, values.subspan(at, count));
    });
  }
}

void ModelWriter::commit() {
  writer_->finish();
  folder_.commit();
}

void ModelWriter::add(const Source& tensor, const StoredTensor& stored, int64_t offset) {
  if (!places_.contains(tensor.names.front())) tensors_.push_back(&tensor);
  places_.emplace(tensor.names.front(), std::pair(stored.name, offset));
  if (stored_names_.insert(stored.name).second) stored_.push_back(stored);
}

// The model must be spoken to as it was trained. transformers prefers this file to any other template.
void ModelWriter::write_chat_template(const ModelSource& source, const std::string& name_or_file) const {
  write_file(folder_.path() / "chat_template.jinja",
             find_chat_templates(source.folder, name_or_file).at("default").text);
}

// Under the names and in the dtypes that the source has.
void ModelWriter::begin_model(const Module& model, const ModelSource& source) {
  for (const Source* tensor : model.tensors()) {
    const std::string& own_name = tensor->names.front();
    if (is_lora_tensor(own_name)) continue;
    for (const std::string& name : tensor->names) {
      if (const StoredTensor* stored = source.weights ? source.weights->find(name) : nullptr) add(*tensor, *stored);
    }
    if (places_.contains(own_name)) continue;
    const std::optional<ModelSource::Origin> origin = source.origin_in_base(*tensor);
    if (origin && tensor->alias) {
      add(*tensor, *origin->tensor, origin->offset);
    } else {
      add(*tensor, {own_name, origin ? origin->tensor->dtype : source.config.stored_dtype, tensor->shape});
    }
  }
  writer_.emplace(folder_.path(), stored_);
  copy_model_files(source.folder, folder_.path());
  if (!source.untied_by_adapter) return;
  Json config = read_json(source.folder / config_file);
  config["tie_word_embeddings"] = false;
  write_file(folder_.path() / config_file, config.dump(2) + "\n");
}

void ModelWriter::begin_adapter(const Module& model, const ModelSource& source) {
  for (const Source* tensor : model.trained_tensors()) {
    const std::string& name = tensor->names.front();
    const std::optional<ModelSource::Origin> origin = source.origin_of(*tensor);
    // PEFT keeps adapters in fp32, whatever they were stored in.
    add(*tensor, {ModelSource::adapter_prefix + name,
                  origin && !is_lora_tensor(name) ? origin->tensor->dtype : DType::f32, tensor->shape});
  }
  // Frozen tensors that replace the base model's. One of them may serve both a head and an embedding.
  for (const Source* tensor : model.tensors()) {
    const std::optional<ModelSource::Origin> origin = source.origin_of(*tensor);
    const bool in_adapter = origin && origin->tensor->name.starts_with(ModelSource::adapter_prefix);
    if (in_adapter && !stored_names_.contains(origin->tensor->name)) add(*tensor, *origin->tensor);
  }
  writer_.emplace(folder_.path(), stored_, adapter_weights_file);
  write_file(folder_.path() / adapter_config_file, source.lora->json_for(adapted_layers(model)));
}

}  // namespace shale
