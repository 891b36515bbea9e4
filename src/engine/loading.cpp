#include <set>

#include <fmt/ranges.h>

#include <shale/engine/loading.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/random.h>

namespace shale {
namespace {

template <class Visit>
void each_owned_span(const ShardedModel& model, Visit visit) {
  for (const ShardedUnit& unit : model.units()) {
    for (const auto& [source, first, count, offset] : unit.layout().spans_of(model.ranks().rank())) {
      visit(*source, first, unit.weights().slice_columns(offset, count));
    }
  }
}

// Fills a flat tensor piece by piece, with elements `first` onward of a stored one.
template <class Read>
void fill(const Tensor& tensor, const std::string& name, int64_t first, Read read) {
  std::vector<float> buffer(smaller(mib, tensor.size()));
  for (int64_t done = 0; done < tensor.size(); done += std::ssize(buffer)) {
    const auto values = std::span(buffer).first(smaller(std::ssize(buffer), tensor.size() - done));
    read(name, first + done, values);
    const Tensor part = tensor.slice_columns(done, std::ssize(values));
    if (part.dtype() == DType::f32) {
      part.device().upload(std::as_bytes(values), part.data());
    } else {
      kernels::copy(part.device(), Tensor::upload(part.device(), values), part);
    }
  }
}

}  // namespace

const StoredTensor* find_stored(const Source& source, const WeightReader& files) {
  for (const std::string& name : source.names) {
    if (const StoredTensor* stored = files.find(name)) return stored;
  }
  return nullptr;
}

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

void load_weights(const ShardedModel& model, const WeightReader& files) {
  each_owned_span(model, [&](const Source& source, int64_t first, const Tensor& weights) {
    fill(weights, find_stored(source, files)->name, first, std::bind_front(&WeightReader::read, &files));
  });
}

void load_state(const std::vector<StateShard>& state,
                const std::function<void(const std::string&, int64_t, std::span<float>)>& read) {
  for (const StateShard& shard : state) fill(shard.values, shard.name, shard.first, read);
}

void draw_weights(const ShardedModel& model, uint64_t seed) {
  each_owned_span(model, [&](const Source& source, int64_t first, const Tensor& weights) {
    uint64_t key = seed;
    for (const char letter : source.names.front()) key = random_bits(key, static_cast<unsigned char>(letter));
    const kernels::Chunks chunks{weights.size()};
    kernels::launch<kernels::FillNormal>(weights.device(), weights.dtype(), chunks.grid(), weights, chunks, key, first,
                                         source.init.mean, source.init.std);
  });
}

}  // namespace shale
