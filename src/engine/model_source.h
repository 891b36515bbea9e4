#pragma once

#include <memory>
#include <optional>

#include <shale/engine/lora/settings.h>
#include <shale/io/model_files.h>
#include <shale/io/weights.h>
#include <shale/models/decoder.h>
#include <shale/runtime/world.h>

namespace shale {

// The Hugging Face folder that a run starts from, and the adapter that goes with it.
class ModelSource {
 public:
  // PEFT's names start with this.
  static constexpr auto adapter_prefix = "base_model.model.";

  // A tensor in one of the files.
  struct Origin {
    const WeightReader* files;
    const StoredTensor* tensor;
    // When that is a larger one: where this starts in it.
    int64_t offset = 0;

    void read(const Window& part, std::span<float> values) const;
  };

  // Collective. A hub id is downloaded if need be. A plan does without the model's weights.
  static ModelSource open(const Config& config, const World& world, Weights weights = Weights::needed);

  // On meta, with its adapters: the whole model, or this rank's part.
  std::unique_ptr<Decoder> declare(const Config& run, const Partition& partition = {}) const;
  // Throws unless the files hold every tensor of the model, in its shape, and the adapter nothing else. Returns the
  // names of the base model's tensors that are left over.
  std::vector<std::string> match(const Module& model) const;

  // Where the base model's files have it, under any name.
  std::optional<Origin> origin_in_base(const Source& source) const;
  // The same, unless the adapter has it. None for a tensor that is drawn at random.
  std::optional<Origin> origin_of(const Source& source) const;
  // Its names, and those of the tensor that it was tied to before the adapter came.
  std::vector<std::string> names_in_base(const Source& source) const;

  std::filesystem::path folder;
  DecoderConfig config;
  // None when the weights are drawn at random, or not needed.
  std::optional<WeightReader> weights;
  std::optional<LoraSettings> lora;
  // None for a new adapter.
  std::optional<WeightReader> adapter_weights;
  // Whether the adapter changes one of a tied head and embedding, so that they are two weights here.
  bool untied_by_adapter = false;

 private:
  void open_adapter(const Config& run, const std::filesystem::path& adapter_folder);
  [[noreturn]] void refuse_adapter(const std::string& fault) const;
};

}  // namespace shale
