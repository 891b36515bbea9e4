#include <algorithm>

#include <shale/engine/checkpoint/reader.h>
#include <shale/io/checksum.h>

namespace shale {

CheckpointReader::CheckpointReader(std::filesystem::path folder)
    : folder_(std::move(folder)), manifest_(Manifest::read(folder_)) {
  for (const Manifest::Part& part : manifest_.parts) {
    for (const Manifest::Piece& piece : part.pieces) places_[piece.tensor][piece.first] = {&part, &piece};
  }
}

void CheckpointReader::check_files(int share, int shares) const {
  for (size_t i = share; i < manifest_.parts.size(); i += shares) {
    const Manifest::Part& part = manifest_.parts[i];
    if (checksum_of(open(part).read(0, part.header_bytes)) != part.header_checksum) {
      throw DamagedCheckpoint("the header of {} does not match its checksum", (folder_ / part.file).string());
    }
  }
}

void CheckpointReader::read(const std::string& tensor, int64_t first, std::span<float> values) {
  const std::map<int64_t, Place>& pieces = places_[tensor];
  while (!values.empty()) {
    const auto after = pieces.upper_bound(first);
    const Place place = after == pieces.begin() ? Place{} : std::prev(after)->second;
    if (place.piece == nullptr || first >= place.piece->first + place.piece->count) {
      throw InputError("{} lacks element {} of {}, so it is of another model", folder_.string(), first, tensor);
    }
    const int64_t in_piece = first - place.piece->first;
    load_block(place, in_piece / Manifest::block_elements);
    const int64_t element_bytes = size_of(place.piece->dtype);
    const int64_t skipped = in_piece % Manifest::block_elements;
    const int64_t count = smaller(std::ssize(values), std::ssize(block_) / element_bytes - skipped);
    widen(place.piece->dtype, &block_[skipped * element_bytes], values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

File CheckpointReader::open(const Manifest::Part& part) const {
  const std::filesystem::path path = folder_ / std::filesystem::path(part.file).filename();
  if (!std::filesystem::exists(path)) throw DamagedCheckpoint("{} is missing", path.string());
  File file(path);
  if (file.size() != part.bytes) {
    throw DamagedCheckpoint("{} has {} bytes, not {}", path.string(), file.size(), part.bytes);
  }
  return file;
}

void CheckpointReader::load_block(Place place, int64_t block) {
  const auto [part, piece] = place;
  if (loaded_ == std::pair(piece, block)) return;
  loaded_ = {};
  const int64_t first = block * Manifest::block_elements;
  block_.resize(smaller(Manifest::block_elements, piece->count - first) * size_of(piece->dtype));
  open(*part).read(piece->offset + first * size_of(piece->dtype), block_);
  if (checksum_of(block_) != piece->checksums.substr(block * checksum_length, checksum_length)) {
    throw DamagedCheckpoint("{} in {} does not match its checksum", piece->tensor, (folder_ / part->file).string());
  }
  loaded_ = {piece, block};
}

int64_t use_newest_checkpoint(const CheckpointFolders& folders, const Settings& identity, const World& world,
                              Console& console, const std::function<void(CheckpointReader&)>& use) {
  std::vector<int64_t> steps;
  world.on_first_rank([&] { steps = folders.steps(); });
  for (size_t tried = 0;; ++tried) {
    const int64_t step = std::stoll(world.broadcast(std::to_string(tried < steps.size() ? steps[tried] : 0)));
    if (step == 0 && tried == 0) return 0;
    if (step == 0) {
      throw SharedFailure(fmt::format("no checkpoint in {} is sound. Restore one, or move that folder away to start "
                                      "from the beginning",
                                      folders.root().string()),
                          true);
    }

    std::string damage;
    world.together([&] {
      try {
        CheckpointReader reader(folders.of(step));
        if (const std::string other = differences(reader.manifest().identity, identity); !other.empty()) {
          throw InputError("{} is of a different run{}. Choose another output.dir", folders.of(step).string(), other);
        }
        // Under another name, it would go on with the wrong rows.
        if (reader.manifest().step != step) throw DamagedCheckpoint("it holds step {}", reader.manifest().step);
        reader.check_files(world.rank(), world.size());
        use(reader);
      } catch (const DamagedCheckpoint& error) {
        damage = error.what();
      }
    });
    // Any message sorts after none.
    damage = std::ranges::max(world.all_gather(damage));
    if (damage.empty()) return step;
    console.say(fmt::format("Warning: the checkpoint of step {} is damaged, and is not used: {}", step, damage));
  }
}

}  // namespace shale
