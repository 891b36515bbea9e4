#pragma once

#include <nlohmann/json.hpp>

#include <shale/data/dataset.h>

// The models that make_model_references.py writes. Their tokens are single characters.
namespace shale::testing {

inline const std::filesystem::path tiny_models = "tests/data/models";
constexpr int32_t picture_token = 2;

inline const Json& tiny_reference() {
  static const Json expected = read_json(tiny_models / "expected.json");
  return expected;
}

// "llava" or "qwen", before its processor is read.
inline PictureFormat bare_picture_format(std::string_view model) {
  if (model == "llava") return {.token = picture_token, .patch = 4, .side = 12};
  return {.token = picture_token, .video_token = 3, .patch = 2, .merge = 2, .frames = 2};
}

inline PictureFormat picture_format(std::string_view model) {
  PictureFormat format = bare_picture_format(model);
  format.read_processor(tiny_models / model);
  return format;
}

inline void use_vision_model(std::string_view model, DatasetOptions& options) {
  options.model_folder = tiny_models / model;
  options.seq_len = 200;
  options.format = {.vocab = 40, .pictures = picture_format(model)};
}

inline void use_encoder(Task task, DatasetOptions& options) {
  options.model_folder = tiny_models / "bert";
  options.seq_len = 200;
  options.format = {.task = task, .vocab = 40, .token_types = 2};
  if (task == Task::classification) options.format.labels = {"bad", "good"};
}

}  // namespace shale::testing
