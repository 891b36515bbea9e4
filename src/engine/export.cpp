#include <exception>
#include <set>

#include <shale/engine/export.h>
#include <shale/io/model_folder.h>

namespace shale {
namespace {

// Calls `receive(source, first, values)` on rank 0 for every piece of the model.
template <class Receive>
void stream_to_first_rank(const ShardedModel& weights, const World& world, Receive receive) {
  constexpr int64_t piece = mib;
  for (const ShardedUnit& unit : weights.units()) {
    for (int owner = 0; owner < world.size(); ++owner) {
      if (world.rank() != 0 && world.rank() != owner) continue;
      for (const auto& [source, span] : unit.layout().source_spans(owner)) {
        for (int64_t done = 0; done < span.count; done += piece) {
          const int64_t count = smaller(piece, span.count - done);
          std::vector<float> values = world.rank() == owner
                                          ? unit.weights().slice_columns(span.shard_offset + done, count).download()
                                          : std::vector<float>(count);
          if (world.rank() != 0) {
            world.send(std::as_bytes(std::span(values)), 0);
            continue;
          }
          if (owner != 0) world.receive(std::as_writable_bytes(std::span(values)), owner);
          receive(*source, span.first + done, values);
        }
      }
    }
  }
}

}  // namespace

void export_model(const Module& model, const ShardedModel& weights, const ModelSource& source,
                  const std::filesystem::path& destination, const World& world) {
  const std::vector<StoredTensor> tensors = source.tensors_to_export(model);
  std::set<std::string> exported;
  for (const StoredTensor& tensor : tensors) exported.insert(tensor.name);

  std::optional<StagedFolder> folder;
  std::optional<WeightWriter> writer;
  world.together([&] {
    if (world.rank() != 0) return;
    folder.emplace(destination);
    copy_model_files(source.folder, folder->path());
    writer.emplace(folder->path(), tensors);
  });

  // After a failure to write, rank 0 goes on receiving, so that all ranks get to the point where they learn of it.
  std::exception_ptr failure;
  stream_to_first_rank(weights, world, [&](const Source& tensor, int64_t first, std::span<const float> values) {
    try {
      for (const std::string& name : tensor.names) {
        if (!failure && exported.contains(name)) writer->write(name, first, values);
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });

  world.together([&] {
    if (world.rank() != 0) return;
    if (failure) std::rethrow_exception(failure);
    writer->finish();
    folder->commit();
  });
}

}  // namespace shale
