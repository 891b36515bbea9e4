#pragma once

#include <map>
#include <set>

#include <shale/engine/model_source.h>
#include <shale/io/staged_folder.h>

namespace shale {

// Writes a Hugging Face folder like the source's, or a PEFT adapter, from the pieces of one tensor after another, by
// their first elements. It appears whole or not at all.
class ModelWriter {
 public:
  enum class Form : uint8_t { model, adapter };

  ModelWriter(const Module& model, const ModelSource& source, Form form, const Config& run,
              const std::filesystem::path& destination);

  // The model's tensors that it needs.
  const std::vector<const Source*>& tensors() const { return tensors_; }
  void write(const std::string& tensor, const Window& part, std::span<const float> values);
  void commit();

 private:
  void add(const Source& tensor, const StoredTensor& stored, int64_t offset = 0);
  void write_chat_template(const ModelSource& source, const std::string& name_or_file) const;
  void begin_model(const Module& model, const ModelSource& source);
  void begin_adapter(const Module& model, const ModelSource& source);

  StagedFolder folder_;
  std::vector<const Source*> tensors_;
  std::vector<StoredTensor> stored_;
  std::set<std::string> stored_names_;
  // By the name in the model: a tensor in the files, and where in it.
  std::multimap<std::string, std::pair<std::string, int64_t>> places_;
  std::optional<WeightWriter> writer_;
  // The narrow runs of the present tensor, which are written together when they leave no gap.
  std::vector<float> gathered_;
  int64_t gathered_first_ = 0;
  int64_t gathered_count_ = 0;
};

}  // namespace shale
