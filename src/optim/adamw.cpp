#include <cmath>

#include <shale/kernels/adamw.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/sums.h>
#include <shale/optim/adamw.h>

namespace shale {
namespace {

Tensor moved_to(Device& device, const Tensor& value) {
  return &value.device() == &device ? value : Tensor::upload(device, value.download());
}

}  // namespace

AdamW::AdamW(StoreRoom& store, Communicator& ranks, const std::vector<ParameterShard>& shards, AdamWOptions options)
    : device_(store.device()),
      updater_(options.place == Place::device ? store.device() : store.host()),
      ranks_(ranks),
      options_(options) {
  for (const ParameterShard& shard : shards) {
    const auto zeros = [&] {
      return store.shelf(options.place, shard.weight.dtype(), shard.weight.size(), Use::optimizer);
    };
    slots_.push_back({shard, zeros(), zeros()});
  }
}

double AdamW::update(int64_t number, double rate, double gradient_scale) {
  const auto phase = device_.annotate("optimizer");
  if (&updater_ != &device_) device_.synchronize();
  const Tensor squares = squared_norm();
  const auto step = static_cast<double>(number);
  kernels::AdamW::Coefficients by{
      .unscale = static_cast<float>(1 / gradient_scale),
      .clip_norm = static_cast<float>(options_.clip_norm),
      .beta1 = static_cast<float>(options_.beta1),
      .one_minus_beta1 = static_cast<float>(1 - options_.beta1),
      .beta2 = static_cast<float>(options_.beta2),
      .one_minus_beta2 = static_cast<float>(1 - options_.beta2),
      .eps = static_cast<float>(options_.eps),
      .step_size = static_cast<float>(rate / (1 - std::pow(options_.beta1, step))),
      .rms_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, step)))};
  for (const Slot& slot : slots_) {
    // All ranks that hold this part must round it alike.
    uint64_t key = random_bits(key_for(random_bits(options_.seed, number), slot.shard.name), slot.shard.part.first);
    if (const Slot* next = &slot + 1; &slot != &slots_.back()) {
      for (const Shelf* shelf : {&next->shard.weight, &next->shard.gradient, &next->mean, &next->mean_square})
        shelf->prefetch();
    }
    by.kept = static_cast<float>(slot.shard.shape.size() > 1 ? 1 - rate * options_.weight_decay : 1);
    const Shelf& farthest = slot.mean.lies_on(updater_) ? slot.shard.weight : slot.mean;
    farthest.each_piece(updater_, [&](int64_t first, int64_t count) {
      const std::array changed{slot.shard.weight.slice(first, count), slot.mean.slice(first, count),
                               slot.mean_square.slice(first, count)};
      const std::array rooms{on_updater(changed[0]), on_updater(changed[1]), on_updater(changed[2])};
      const kernels::Chunks chunks{count};
      key = random_bits(key, 0);
      kernels::launch<kernels::AdamW>(updater_, slot.mean.dtype(), chunks.grid(), rooms[0], rooms[1], rooms[2],
                                      on_updater(slot.shard.gradient.slice(first, count)), squares, chunks, by, key);
      for (size_t i = 0; i < changed.size(); ++i) changed[i].store(rooms[i], updater_.compute_stream());
    });
  }
  return std::sqrt(squares.download().front()) / gradient_scale;
}

Tensor AdamW::squared_norm() {
  std::vector<Shelf> pieces;
  for (const Slot& slot : slots_) {
    if (!slot.shard.owned) continue;
    const Shelf& gradient = slot.shard.gradient;
    gradient.each_piece(updater_,
                        [&](int64_t first, int64_t count) { pieces.push_back(gradient.slice(first, count)); });
  }
  const auto chunks_of = [](const Shelf& piece) { return kernels::Chunks{piece.size(), 32768}; };
  // Each piece's results start on a 16-byte boundary.
  const auto room_for = [&](const Shelf& piece) { return round_up(chunks_of(piece).grid().items, 4); };
  int64_t room = 0;
  for (const Shelf& piece : pieces) room += room_for(piece);
  const Tensor partials(updater_, DType::f32, {room}, Use::workspace);
  kernels::clear(updater_, partials);

  int64_t filled = 0;
  for (const Shelf& piece : pieces) {
    kernels::launch<kernels::SumSquares>(updater_, piece.dtype(), chunks_of(piece).grid(), on_updater(piece),
                                         partials.slice_columns(filled, room_for(piece)), chunks_of(piece));
    filled += room_for(piece);
  }
  const Tensor own(updater_, DType::f32, {1});
  kernels::clear(updater_, own);
  kernels::add_to_total(updater_, partials, 1, own);
  const Tensor total = moved_to(device_, own);
  ranks_.all_reduce(total, device_.compute_stream());
  return moved_to(updater_, total);
}

Tensor AdamW::on_updater(const Shelf& shelf) const {
  Tensor room = shelf.room_on(updater_, Use::workspace);
  shelf.load(room, updater_.compute_stream());
  return room;
}

}  // namespace shale
