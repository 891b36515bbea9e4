#include <utility>

#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/stochastic.h>
#include <shale/parallel/sharded_unit.h>

namespace shale {

ShardedUnit::ShardedUnit(Unit& unit, Device& device, Communicator& ranks, ShardOptions options)
    : unit_(unit),
      device_(device),
      ranks_(ranks),
      options_(options),
      layout_(unit, ranks.size()),
      weights_(device, options.stored, {layout_.shard_size()}),
      gradient_(options.training ? tensor_like(weights_) : Tensor()) {
  kernels::clear(device, weights_);
}

void ShardedUnit::append_shards(std::vector<ParameterShard>& shards) const {
  for (const auto& [source, first, count, offset] : layout_.spans_of(ranks_.rank())) {
    shards.push_back({weights_.slice_columns(offset, count),
                      gradient_ ? gradient_.slice_columns(offset, count) : Tensor(), source->shape,
                      source->names.front(), first});
  }
}

void ShardedUnit::prefetch() {
  if (gathered_) return;
  const bool converts = options_.stored != options_.compute;
  if (alone() && !converts) {
    gathered_ = weights_;
    return;
  }
  gathered_ = Tensor(device_, options_.compute, {layout_.size()});
  Stream& stream = device_.gather_stream();
  // For the optimizer's last update, and for whatever used this memory before.
  stream.wait_for(device_.compute_stream());
  const View mine = converts ? ranks_.part_of(gathered_, ranks_.rank()) : View(weights_);
  if (converts) kernels::copy(device_, weights_, mine, stream);
  ranks_.all_gather(mine, gathered_, stream);
  gather_done_ = stream.record();
}

void ShardedUnit::fetch() {
  prefetch();
  if (gather_done_) device_.compute_stream().wait(std::exchange(gather_done_, nullptr));
  for (size_t i = 0; i < unit_.parameters().size(); ++i) unit_.parameters()[i].lend_value(view_of(i, gathered_));
}

void ShardedUnit::release() {
  for (Parameter& parameter : unit_.parameters()) parameter.lend_value({});
  // A prefetch that was not needed after all may still be writing.
  if (gather_done_) device_.compute_stream().wait(std::exchange(gather_done_, nullptr));
  gathered_ = {};
}

void ShardedUnit::open_gradients() {
  if (!gradient_) throw Error("{} was not sharded for training, so it has no gradients", unit_.name());
  // With nobody to sum with, the GEMMs accumulate straight into the shard.
  const bool direct = alone() && options_.stored == DType::f32;
  bucket_ = direct ? gradient_ : Tensor(device_, DType::f32, {layout_.size()});
  for (size_t i = 0; i < unit_.parameters().size(); ++i) {
    unit_.parameters()[i].lend_gradient({view_of(i, bucket_), direct && has_gradient_});
  }
}

Reduction ShardedUnit::close_gradients() {
  for (Parameter& parameter : unit_.parameters()) parameter.close_gradient();
  const Tensor bucket = std::exchange(bucket_, {});
  const bool accumulate = std::exchange(has_gradient_, true);
  if (bucket.data() == gradient_.data()) return {};

  Stream& stream = device_.reduce_stream();
  stream.wait_for(device_.compute_stream());
  if (!accumulate && options_.stored == DType::f32) {
    ranks_.reduce_scatter(bucket, gradient_, stream);
  } else {
    const View mine = ranks_.part_of(bucket, ranks_.rank());
    const kernels::Chunks chunks{mine.size()};
    ranks_.reduce_scatter(bucket, mine, stream);
    rounding_key_ = random_bits(rounding_key_, 0);
    device_.run(kernels::make_launch<kernels::AddGradient>(options_.stored, chunks.grid(), mine, gradient_, chunks,
                                                           accumulate, rounding_key_),
                stream);
  }
  return {stream.record(), bucket};
}

Tensor ShardedUnit::view_of(size_t parameter, const Tensor& whole) const {
  const Parameter& declared = unit_.parameters()[parameter];
  return whole.slice_columns(layout_.offset_of(parameter), declared.size()).reshape(declared.shape());
}

}  // namespace shale
