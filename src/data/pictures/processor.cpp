// Reads the settings of a model's image processor.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <shale/data/pictures/bitmap.h>
#include <shale/data/pictures/picture.h>
#include <shale/io/file.h>
#include <shale/io/json.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

constexpr int pillow_bicubic = 3;
constexpr int64_t max_edge = 65'536;

// Keys are paths, such as "size/shortest_edge".
class Settings {
 public:
  Settings(fs::path file, Json object) : file_(std::move(file)), object_(std::move(object)) {
    if (!object_.is_object()) throw InputError("{}: the image processor must be a JSON object", file_.native());
  }

  // Null if the key is absent.
  Json operator[](const std::string& key) const {
    const Json::json_pointer pointer("/" + key);
    return object_.contains(pointer) ? object_[pointer] : Json();
  }

  [[noreturn]] void refuse(std::string key, std::string_view reason) const {
    const std::string value = (*this)[key].dump();
    std::ranges::replace(key, '/', '.');
    throw InputError("{}: {} is {:.80}: {}", file_.native(), key, value, reason);
  }

  void require(const std::string& key, const Json& wanted, std::string_view reason = "Shale supports only") const {
    if (const Json value = (*this)[key]; !value.is_null() && value != wanted) {
      refuse(key, fmt::format("{} {}", reason, wanted.dump()));
    }
  }

  void require_type(std::initializer_list<std::string_view> known) const {
    const Json type = (*this)["image_processor_type"];
    const auto matches = [&](std::string_view name) { return type.get<std::string>().starts_with(name); };
    if (type.is_null() || (type.is_string() && std::ranges::any_of(known, matches))) return;
    refuse("image_processor_type",
           fmt::format("for this model, Shale supports only {}", fmt::join(known.begin(), known.end(), ", ")));
  }

  template <class Integer>
  void read(const std::string& key, int64_t least, int64_t most, Integer& result) const {
    const Json value = (*this)[key];
    if (value.is_null()) return;
    if (!value.is_number_integer() || value < least || value > most) {
      refuse(key, fmt::format("it must be a whole number from {} to {}", least, most));
    }
    result = value.get<Integer>();
  }

  void read(const std::string& key, std::array<float, 3>& channels) const {
    Json values = (*this)[key];
    if (values.is_null()) return;
    if (values.is_number()) values = Json(channels.size(), values);
    const auto is_finite = [](const Json& value) { return value.is_number() && std::isfinite(value.get<float>()); };
    if (!values.is_array() || values.size() != channels.size() ||
        !std::all_of(values.begin(), values.end(), is_finite)) {
      refuse(key, "it must be a number for each of red, green and blue");
    }
    values.get_to(channels);
  }

 private:
  fs::path file_;
  Json object_;
};

// transformers 5 nests the settings in the processor's own file, and looks there first.
std::optional<Settings> find_settings(const fs::path& folder) {
  if (const fs::path file = folder / "processor_config.json"; fs::exists(file)) {
    const Json processor = read_json(file);
    if (processor.contains("image_processor")) return Settings(file, processor["image_processor"]);
  }
  const fs::path file = folder / "preprocessor_config.json";
  return fs::exists(file) ? std::optional(Settings(file, read_json(file))) : std::nullopt;
}

constexpr std::string_view as_in_the_model = "the model's config.json needs";

void read_clip(const Settings& settings, PictureFormat& format) {
  settings.require_type({"CLIPImageProcessor", "CLIPFeatureExtractor", "LlavaImageProcessor"});
  settings.require("do_center_crop", true);
  settings.require("use_square_size", false);
  const bool has_sides = settings["crop_size"].is_object();
  settings.require(has_sides ? "crop_size/height" : "crop_size", format.side, as_in_the_model);
  settings.require("crop_size/width", format.side, as_in_the_model);
  if (!settings["size"].is_object()) {
    if (!settings["size"].is_null()) settings.require("default_to_square", false);
    return settings.read("size", format.side, max_edge, format.shortest_edge);
  }
  for (const char* key : {"size/height", "size/width", "size/longest_edge", "size/max_height", "size/max_width"}) {
    if (!settings[key].is_null()) settings.refuse(key, "Shale supports only size.shortest_edge");
  }
  settings.read("size/shortest_edge", format.side, max_edge, format.shortest_edge);
}

void read_qwen(const Settings& settings, PictureFormat& format) {
  settings.require_type({"Qwen2VLImageProcessor"});
  settings.require("patch_size", format.patch, as_in_the_model);
  settings.require("merge_size", format.merge, as_in_the_model);
  settings.require("temporal_patch_size", format.frames, as_in_the_model);
  const Json size = settings["size"];
  if (!size.is_null() && (!size.is_object() || !settings["size/height"].is_null())) {
    settings.refuse("size", "it must give areas, as shortest_edge and longest_edge");
  }
  // The later key wins.
  for (const char* key : {"size/min_pixels", "size/shortest_edge", "min_pixels"}) {
    settings.read(key, 1, max_picture_pixels, format.least_area);
  }
  for (const char* key : {"size/max_pixels", "size/longest_edge", "max_pixels"}) {
    settings.read(key, 1, std::numeric_limits<int64_t>::max(), format.most_area);
  }
}

}  // namespace

void PictureFormat::read_processor(const fs::path& model_folder) {
  const std::optional<Settings> found = find_settings(model_folder);
  if (!found) return;
  (side > 0 ? read_clip : read_qwen)(*found, *this);
  for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) found->require(step, true);
  found->require("do_pad", false);
  found->require("resample", pillow_bicubic, "Shale supports only bicubic resizing, which is");
  found->require("rescale_factor", 1.0 / 255);
  found->read("image_mean", mean);
  found->read("image_std", std);
  if (std::ranges::min(std) <= 0) found->refuse("image_std", "it must be above 0");
}

void PictureFormat::write_areas(const fs::path& model_folder) const {
  for (const auto& [name, place] :
       {std::pair("processor_config.json", "/image_processor"), {"preprocessor_config.json", ""}}) {
    const Json::json_pointer pointer(place);
    if (!fs::exists(model_folder / name)) continue;
    Json file = read_json(model_folder / name);
    if (!file.contains(pointer)) continue;
    Json& processor = file[pointer];
    processor["size"] = {{"shortest_edge", least_area}, {"longest_edge", most_area}};
    for (const char* older : {"min_pixels", "max_pixels"}) processor.erase(older);
    write_file(model_folder / name, file.dump(2) + "\n");
  }
}

std::string PictureFormat::settings() const {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", token, video_token.value_or(-1), patch, merge, frames,
                     extra_tokens, side, shortest_edge, least_area, most_area, fmt::join(mean, " "),
                     fmt::join(std, " "));
}

}  // namespace shale
