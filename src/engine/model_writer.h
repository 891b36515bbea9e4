#pragma once

#include <map>

#include <shale/engine/model_source.h>
#include <shale/io/staged_folder.h>

namespace shale {

// Writes a Hugging Face folder like the source's, or a PEFT adapter, from pieces of tensors in any order. It appears
// whole or not at all.
class ModelWriter {
 public:
  enum class Form : uint8_t { model, adapter };

  ModelWriter(const Module& model, const ModelSource& source, Form form, const std::filesystem::path& destination);

  // The model's tensors that it needs.
  const std::vector<const Source*>& tensors() const { return tensors_; }
  void write(const Source& tensor, int64_t first, std::span<const float> values);
  void commit();

 private:
  void add(const Source& tensor, const std::string& name, DType dtype);
  void begin_model(const Module& model, const ModelSource& source);
  void begin_adapter(const Module& model, const ModelSource& source);

  StagedFolder folder_;
  std::vector<const Source*> tensors_;
  std::vector<StoredTensor> stored_;
  // The names in the files, by the name in the model.
  std::multimap<std::string, std::string> names_;
  std::optional<WeightWriter> writer_;
};

}  // namespace shale
