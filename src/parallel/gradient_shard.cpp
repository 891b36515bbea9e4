#include <utility>

#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/stochastic.h>
#include <shale/parallel/gradient_shard.h>

namespace shale {

GradientShard::GradientShard(const ShardLayout& layout, const Sharding& sharding)
    : layout_(layout),
      sharding_(sharding),
      shelf_(sharding.store.shelf(sharding.options.gradients, sharding.options.stored, layout.shard_size(),
                                  Use::gradients)) {}

void GradientShard::forget(uint64_t rounding_key) {
  has_gradient_ = complete_ = false;
  rounding_key_ = rounding_key;
}

bool GradientShard::direct() const {
  return sharding_.ranks().size() == 1 && shelf_.dtype() == DType::f32 && shelf_.lies_on(sharding_.device());
}

void GradientShard::open() {
  Device& device = sharding_.device();
  if (std::exchange(complete_, false)) {
    // A use that nobody announced. Every replica has the sum so far, which must count once.
    device.compute_stream().wait_for(device.reduce_stream());
    has_gradient_ = sharding_.replicas().rank() == 0;
  }
  const bool accumulate = direct() ? has_gradient_ : static_cast<bool>(bucket_);
  if (!bucket_) {
    bucket_ = direct() ? shelf_.room_on(device, Use::gradients)
                       : Tensor(device, DType::f32, {layout_.size()}, Use::gradients);
  }
  for (size_t i = 0; i < layout_.parameters().size(); ++i) {
    layout_.parameters()[i]->lend_gradient({layout_.view_of(i, bucket_), accumulate});
  }
}

std::optional<Reduction> GradientShard::close(Written written, bool last) {
  for (Parameter* parameter : layout_.parameters()) parameter->close_gradient();
  if (!last && sharding_.options.keeps_whole_gradients() && sharding_.ranks().size() > 1) return std::nullopt;
  complete_ = last;
  const Tensor bucket = std::exchange(bucket_, {});
  const bool adds = std::exchange(has_gradient_, true) && !direct();
  const bool shares = last && sharding_.replicas().size() > 1;
  if (direct() && !shares) return std::nullopt;

  Device& device = sharding_.device();
  const bool stores_in_place = !adds && shelf_.dtype() == DType::f32 && !shelf_.lies_on(device);
  const Tensor room = stores_in_place ? sharding_.own_part(bucket) : shelf_.room_on(device, Use::gradients);
  Stream& stream = device.reduce_stream();
  stream.wait_for(device.compute_stream());
  if (adds) shelf_.load(room, stream);
  reduce(written, bucket, room, adds, shares);
  shelf_.store(room, stream);
  return Reduction{stream.record(), bucket, room};
}

void GradientShard::reduce(Written written, const Tensor& bucket, const Tensor& room, bool adds, bool shares) {
  Device& device = sharding_.device();
  Stream& stream = device.reduce_stream();
  const bool straight = !adds && room.dtype() == DType::f32;
  const Tensor sum = straight ? room : sharding_.own_part(bucket);
  const kernels::Chunks chunks{sum.size()};
  if (written == own_share) {
    sharding_.ranks().reduce_scatter(bucket, sum, stream);
  } else if (const Tensor own = sharding_.own_part(bucket); own.data() != sum.data()) {
    kernels::copy(device, own, sum, stream);
  }
  if (shares && adds) {
    device.run(kernels::make_launch<kernels::AddStoredGradient>(room.dtype(), chunks.grid(), room, sum, chunks),
               stream);
  }
  if (shares) sharding_.replicas().all_reduce(sum, stream);
  if (straight) return;
  rounding_key_ = random_bits(rounding_key_, 0);
  device.run(kernels::make_launch<kernels::AddGradient>(room.dtype(), chunks.grid(), sum, room, chunks, adds && !shares,
                                                        rounding_key_),
             stream);
}

}  // namespace shale
