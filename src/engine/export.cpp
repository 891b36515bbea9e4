#include <exception>
#include <set>

#include <shale/engine/checkpoint/reader.h>
#include <shale/engine/export.h>
#include <shale/engine/loading.h>
#include <shale/io/model_folder.h>

namespace shale {
namespace {

constexpr int64_t piece_size = mib;

class ModelWriter {
 public:
  ModelWriter(const Module& model, const ModelSource& source, const std::filesystem::path& destination)
      : tensors_(source.tensors_to_export(model)), folder_(destination), writer_(folder_.path(), tensors_) {
    for (const StoredTensor& tensor : tensors_) names_.insert(tensor.name);
    copy_model_files(source.folder, folder_.path());
  }

  void write(const Source& tensor, int64_t first, std::span<const float> values) {
    for (const std::string& name : tensor.names) {
      if (names_.contains(name)) writer_.write(name, first, values);
    }
  }

  void commit() {
    writer_.finish();
    folder_.commit();
  }

 private:
  std::vector<StoredTensor> tensors_;
  std::set<std::string> names_;
  StagedFolder folder_;
  WeightWriter writer_;
};

// Calls `receive(source, first, values)` on rank 0 for every piece of the model.
template <class Receive>
void stream_to_first_rank(const ShardedModel& weights, const World& world, Receive receive) {
  for (const ShardedUnit& unit : weights.units()) {
    for (int owner = 0; owner < world.size(); ++owner) {
      if (world.rank() != 0 && world.rank() != owner) continue;
      for (const ShardLayout::Span& span : unit.layout().spans_of(owner)) {
        for (int64_t done = 0; done < span.count; done += piece_size) {
          const int64_t count = smaller(piece_size, span.count - done);
          std::vector<float> values = world.rank() == owner
                                          ? unit.weights().slice_columns(span.shard_offset + done, count).download()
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

void copy_weights(const Job& job, const std::filesystem::path& destination,
                  const std::function<void(const Source&, int64_t, std::span<float>)>& read) {
  ModelWriter writer(job.model(), job.source(), destination);
  std::vector<float> values;
  for (const Source* tensor : job.model().tensors()) {
    for (int64_t first = 0; first < element_count(tensor->shape); first += piece_size) {
      values.resize(smaller(piece_size, element_count(tensor->shape) - first));
      read(*tensor, first, values);
      writer.write(*tensor, first, values);
    }
  }
  writer.commit();
}

}  // namespace

void export_shards(Job& job, const std::filesystem::path& destination) {
  std::optional<ModelWriter> writer;
  job.world.on_first_rank([&] { writer.emplace(job.model(), job.source(), destination); });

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
    writer->commit();
  });
  job.console.say(fmt::format("Exported the model to {}", destination.string()));
}

void export_checkpoint(const Config& config, const std::filesystem::path& destination, const World& world) {
  // Nothing is computed, so no GPU is needed.
  Config on_cpu = config;
  on_cpu.train.device = DeviceChoice::cpu;
  Job::run(on_cpu, world, [&](Job& job) {
    Settings identity;
    world.together([&] { identity = identity_of(job.source()); });
    world.on_first_rank([&] {
      if (!std::filesystem::exists(destination) || std::filesystem::is_empty(destination)) return;
      throw InputError("{} is not empty. Export to a new folder", destination.string());
    });

    const CheckpointFolders checkpoints(config.output.dir);
    const int64_t step =
        use_newest_checkpoint(checkpoints, identity, world, job.console, [&](CheckpointReader& reader) {
          if (world.rank() != 0) return;
          copy_weights(job, destination, [&](const Source& tensor, int64_t first, std::span<float> values) {
            reader.read(weight_state_name(tensor.names.front()), first, values);
          });
        });
    world.on_first_rank([&] {
      if (step > 0) return;
      const std::optional<WeightReader>& files = job.source().weights;
      if (!files) {
        throw InputError("{} has no checkpoint, and model.init is random. Train first", config.output.dir.string());
      }
      copy_weights(job, destination, [&](const Source& tensor, int64_t first, std::span<float> values) {
        files->read(find_stored(tensor, *files)->name, first, values);
      });
    });
    job.console.say(fmt::format("Exported {} to {}", step > 0 ? checkpoints.of(step).string() : config.model.path,
                                destination.string()));
  });
}

}  // namespace shale
