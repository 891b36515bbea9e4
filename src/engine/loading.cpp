#include <set>

#include <fmt/ranges.h>

#include <shale/engine/loading.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/random.h>

namespace shale {
namespace {

// A tied tensor may be stored under any of its names.
const StoredTensor* find_stored(const Source& source, const WeightReader& files) {
  for (const std::string& name : source.names) {
    if (const StoredTensor* stored = files.find(name)) return stored;
  }
  return nullptr;
}

template <class Visit>
void each_owned_span(const ShardedModel& model, int rank, Visit visit) {
  for (const ShardedUnit& unit : model.units()) {
    for (const auto& [source, span] : unit.layout().source_spans(rank)) {
      visit(*source, span.first, unit.weights().slice_columns(span.shard_offset, span.count));
    }
  }
}

}  // namespace

std::vector<std::string> match_weights(const Module& model, const WeightReader& files,
                                       const std::filesystem::path& folder) {
  std::set<std::string> used;
  for (const Source* source : model.tensors()) {
    const StoredTensor* stored = find_stored(*source, files);
    if (stored == nullptr) {
      throw InputError(
          "{}: the weights lack the tensor {}, which config.json calls for. Download the model again, or "
          "use the config.json that came with these weights",
          folder.string(), source->names.front());
    }
    if (stored->shape != source->shape) {
      throw InputError(
          "{}: the tensor {} has the shape {}, but config.json calls for {}. Use the config.json that came "
          "with these weights",
          files.file_of(stored->name).string(), stored->name, stored->shape, source->shape);
    }
    used.insert(source->names.begin(), source->names.end());
  }

  std::vector<std::string> left_over;
  for (const StoredTensor& stored : files.tensors()) {
    // Older files hold buffers that follow from the config.
    const bool buffer = stored.name.ends_with("rotary_emb.inv_freq") || stored.name.ends_with("position_ids");
    if (!used.contains(stored.name) && !buffer) left_over.push_back(stored.name);
  }
  return left_over;
}

void load_weights(const ShardedModel& model, int rank, const WeightReader& files) {
  std::vector<float> buffer(mib);
  each_owned_span(model, rank, [&](const Source& source, int64_t first, const Tensor& weights) {
    const std::string& name = find_stored(source, files)->name;
    for (int64_t done = 0; done < weights.size(); done += std::ssize(buffer)) {
      const auto values = std::span(buffer).first(smaller(std::ssize(buffer), weights.size() - done));
      files.read(name, first + done, values);
      kernels::copy(weights.device(), Tensor::upload(weights.device(), values),
                    weights.slice_columns(done, std::ssize(values)));
    }
  });
}

void draw_weights(const ShardedModel& model, int rank, uint64_t seed) {
  each_owned_span(model, rank, [&](const Source& source, int64_t first, const Tensor& weights) {
    uint64_t key = seed;
    for (const char letter : source.names.front()) key = random_bits(key, static_cast<unsigned char>(letter));
    const kernels::Chunks chunks{weights.size()};
    kernels::launch<kernels::FillNormal>(weights.device(), weights.dtype(), chunks.grid(), weights, chunks, key, first,
                                         source.init.mean, source.init.std);
  });
}

}  // namespace shale
