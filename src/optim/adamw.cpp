#include <cmath>

#include <shale/kernels/adamw.h>
#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/sums.h>
#include <shale/optim/adamw.h>

namespace shale {

AdamW::AdamW(Device& device, Communicator& ranks, const std::vector<ParameterShard>& shards, AdamWOptions options)
    : device_(device), ranks_(ranks), options_(options) {
  for (const ParameterShard& shard : shards) {
    const auto zeros = [&] {
      Tensor moment(device, shard.weight.dtype(), shard.weight.shape());
      kernels::clear(device, moment);
      return moment;
    };
    slots_.push_back({shard, zeros(), zeros()});
  }
}

double AdamW::update(int64_t number, double rate, double gradient_scale) {
  const auto phase = device_.annotate("optimizer");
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
  uint64_t key = random_bits(random_bits(options_.seed, ranks_.rank()), number);
  for (const auto& [shard, mean, mean_square] : slots_) {
    const kernels::Chunks chunks{mean.size()};
    by.kept = static_cast<float>(shard.shape.size() > 1 ? 1 - rate * options_.weight_decay : 1);
    key = random_bits(key, 0);
    kernels::launch<kernels::AdamW>(device_, mean.dtype(), chunks.grid(), shard.weight, mean, mean_square,
                                    shard.gradient, squares, chunks, by, key);
  }
  return std::sqrt(squares.download().front()) / gradient_scale;
}

Tensor AdamW::squared_norm() {
  const auto chunks_of = [](const ParameterShard& shard) { return kernels::Chunks{shard.gradient.size(), 32768}; };
  // Each shard's results start on a 16-byte boundary.
  const auto room_for = [&](const ParameterShard& shard) { return round_up(chunks_of(shard).grid().items, 4); };
  int64_t room = 0;
  for (const Slot& slot : slots_) room += room_for(slot.shard);
  const Tensor partials(device_, DType::f32, {room});
  kernels::clear(device_, partials);

  int64_t filled = 0;
  for (const auto& [shard, mean, mean_square] : slots_) {
    kernels::launch<kernels::SumSquares>(device_, shard.gradient.dtype(), chunks_of(shard).grid(), shard.gradient,
                                         partials.slice_columns(filled, room_for(shard)), chunks_of(shard));
    filled += room_for(shard);
  }
  Tensor total(device_, DType::f32, {1});
  kernels::clear(device_, total);
  kernels::add_to_total(device_, partials, 1, total);
  ranks_.all_reduce(total, device_.compute_stream());
  return total;
}

}  // namespace shale
