#pragma once

#include <optional>

#include <shale/engine/config.h>
#include <shale/io/weights.h>
#include <shale/models/decoder_config.h>
#include <shale/nn/module.h>
#include <shale/runtime/world.h>

namespace shale {

// The Hugging Face folder that a run starts from.
struct ModelSource {
  // Collective. A hub id is downloaded if need be.
  static ModelSource open(const Config::Model& model, const World& world);

  ModelSource(std::filesystem::path model_folder, ModelInit init);

  // The tensors of an export: under the names and in the dtypes that this folder has them.
  std::vector<StoredTensor> tensors_to_export(const Module& model) const;

  std::filesystem::path folder;
  DecoderConfig config;
  // None when the weights are drawn at random.
  std::optional<WeightReader> weights;
};

}  // namespace shale
