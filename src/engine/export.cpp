#include <exception>
#include <set>

#include <shale/engine/checkpoint/reader.h>
#include <shale/engine/export.h>
#include <shale/engine/lora/apply.h>
#include <shale/engine/lora/merge.h>
#include <shale/engine/model_writer.h>

namespace shale {
namespace {

using Form = ModelWriter::Form;

constexpr int64_t piece_size = mib;

std::set<std::string> trained_names(const Module& model) {
  std::set<std::string> names;
  for (const Source* tensor : model.trained_tensors()) names.insert(tensor->names.front());
  return names;
}

void read_from_source(const ModelSource& source, const Source& tensor, int64_t first, std::span<float> values) {
  const std::optional<ModelSource::Origin> origin = source.origin_of(tensor);
  if (origin) return origin->read(first, values);
  throw InputError("{} is in no checkpoint and in no file: {}", tensor.names.front(),
                   is_lora_tensor(tensor.names.front()) ? "train the adapter first, or give lora.path"
                                                        : "model.init is random. Train first");
}

// In whole rows.
void copy_tensor(const Source& tensor, const ReadTensor& read, ModelWriter& writer) {
  const int64_t size = element_count(tensor.shape);
  std::vector<float> values;
  for (int64_t first = 0; first < size; first += std::ssize(values)) {
    values.resize(smaller(round_up(piece_size, tensor.shape.back()), size - first));
    read(tensor, first, values);
    writer.write(tensor, first, values);
  }
}

// Calls `receive(source, first, values)` on rank 0 for every piece that is trained. The first replica sends them.
template <class Receive>
void stream_to_first_rank(ShardedModel& weights, const World& world, Receive receive) {
  for (const WeightShard& shard : weights.weights()) {
    for (int owner = 0; owner < weights.sharding().ranks().size() && shard.trained(); ++owner) {
      if (world.rank() != 0 && world.rank() != owner) continue;
      for (const ShardLayout::Span& span : shard.layout().spans_of(owner)) {
        for (int64_t done = 0; done < span.count; done += piece_size) {
          const int64_t count = smaller(piece_size, span.count - done);
          std::vector<float> values = world.rank() == owner
                                          ? shard.shelf().slice(span.shard_offset + done, count).floats()
                                          : std::vector<float>(count);
          if (world.rank() != 0) {
            world.send(std::as_bytes(std::span(values)), 0);
            continue;
          }
          if (owner != 0) world.receive(std::as_writable_bytes(std::span(values)), owner);
          receive(*span.source, span.first + done, values);
        }
      }
    }
  }
}

}  // namespace

void export_shards(Job& job, const std::filesystem::path& destination) {
  const Form form = job.source().lora ? Form::adapter : Form::model;
  std::optional<ModelWriter> writer;
  job.world.on_first_rank([&] { writer.emplace(job.model(), job.source(), form, destination); });

  // After a failure to write, rank 0 goes on receiving, so that all ranks get to the point where they learn of it.
  std::exception_ptr failure;
  stream_to_first_rank(job.weights(), job.world, [&](const Source& tensor, int64_t first, std::span<float> values) {
    try {
      if (!failure) writer->write(tensor, first, values);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });

  job.world.on_first_rank([&] {
    if (failure) std::rethrow_exception(failure);
    const std::set<std::string> trained = trained_names(job.model());
    for (const Source* tensor : writer->tensors()) {
      if (trained.contains(tensor->names.front())) continue;
      copy_tensor(*tensor, std::bind_front(read_from_source, std::cref(job.source())), *writer);
    }
    writer->commit();
  });
  job.console.say(
      fmt::format("Exported the {} to {}", form == Form::model ? "model" : "adapter", destination.string()));
}

void export_checkpoint(const Config& config, const std::filesystem::path& destination, bool merge_lora,
                       const World& world) {
  // Little is computed, so no GPU is needed, and nothing is sharded.
  Config on_cpu = config;
  on_cpu.train.device = DeviceChoice::cpu;
  on_cpu.parallel.replicate = 1;
  Job::run(on_cpu, world, [&](Job& job) {
    const ModelSource& source = job.source();
    Settings identity;
    world.together([&] { identity = identity_of(source); });
    world.on_first_rank([&] {
      if (merge_lora && !source.lora) throw InputError("--merge-lora needs a config with lora.path or lora.rank");
      if (!std::filesystem::exists(destination) || std::filesystem::is_empty(destination)) return;
      throw InputError("{} is not empty. Export to a new folder", destination.string());
    });

    const auto write = [&](CheckpointReader* checkpoint) {
      const std::set<std::string> trained = trained_names(job.model());
      ReadTensor read = [&](const Source& tensor, int64_t first, std::span<float> values) {
        const std::string& name = tensor.names.front();
        if (checkpoint != nullptr && trained.contains(name))
          return checkpoint->read(weight_state_name(name), first, values);
        read_from_source(source, tensor, first, values);
      };
      if (merge_lora) read = with_adapters_merged(job.model(), job.device(), read);
      ModelWriter writer(job.model(), source, source.lora && !merge_lora ? Form::adapter : Form::model, destination);
      for (const Source* tensor : writer.tensors()) copy_tensor(*tensor, read, writer);
      writer.commit();
    };
    const CheckpointFolders checkpoints(config.output.dir);
    const int64_t step =
        use_newest_checkpoint(checkpoints, identity, world, job.console, [&](CheckpointReader& reader) {
          if (world.rank() == 0) write(&reader);
        });
    if (step == 0) world.on_first_rank([&] { write(nullptr); });
    job.console.say(fmt::format("Exported {} to {}", step > 0 ? checkpoints.of(step).string() : config.model.path,
                                destination.string()));
  });
}

}  // namespace shale
