#include <numeric>

#include <shale/optim/adamw.h>
#include <shale/optim/optimizer.h>

#include "kernels/devices.h"

namespace shale::testing {
namespace {

class AdamW : public OnDevice {
 protected:
  ParameterShard shard(const Doubles& weights, const Doubles& gradient, int dimensions, DType dtype = DType::f32) {
    return {upload(weights, dtype, {std::ssize(weights)}), upload(gradient, dtype, {std::ssize(weights)}),
            Shape(dimensions, 1)};
  }
  void set(const Shelf& shelf, const Doubles& values) {
    shelf.store(upload(values, shelf.dtype(), {shelf.size()}), device().compute_stream());
  }
  Doubles download(const Shelf& shelf) { return OnDevice::download(shelf.room_on(device(), Use::weights)); }
  Optimizer optimizer_of(const std::vector<ParameterShard>& shards, AdamWOptions options = {}) {
    StoreRoom store(device(), device(), std::nullopt);
    return {store, shards, adamw(options)};
  }
};
SHALE_ON_EVERY_DEVICE(AdamW);

TEST_P(AdamW, FollowsAdamWWithClippingAndUnscaling) {
  const AdamWOptions options{.beta1 = 0.7, .beta2 = 0.6, .eps = 1e-3, .weight_decay = 0.5};
  std::vector<Doubles> weights{draw(33003, DType::f32), draw(13, DType::f32)};
  std::vector<Doubles> means{Doubles(33003), Doubles(13)};
  std::vector<Doubles> mean_squares = means;
  const std::vector<ParameterShard> shards{shard(weights[0], means[0], 2), shard(weights[1], means[1], 1)};
  Optimizer optimizer = optimizer_of(shards, options);

  for (int step = 1; step <= 3; ++step) {
    // Only the second step is clipped.
    const std::vector<Doubles> scaled{draw(33003, DType::f32, step == 2 ? 40 : 1), draw(13, DType::f32)};
    for (int i = 0; i < 2; ++i) set(shards[i].gradient, scaled[i]);
    const double norm = std::hypot(norm_of(scaled[0]), norm_of(scaled[1])) / 4;
    EXPECT_NEAR(std::sqrt(optimizer.squared_norm().download().front()) / 4, norm, 1e-6 * norm);
    optimizer.update(step, 0.1, clip_factor(norm, 100) / 4);

    for (int i = 0; i < 2; ++i) {
      for (size_t j = 0; j < weights[i].size(); ++j) {
        const double gradient = scaled[i][j] / 4 * std::min(1.0, 100 / (norm + 1e-6));
        means[i][j] = 0.7 * means[i][j] + 0.3 * gradient;
        mean_squares[i][j] = 0.6 * mean_squares[i][j] + 0.4 * gradient * gradient;
        const double spread = std::sqrt(mean_squares[i][j] / (1 - std::pow(0.6, step))) + 1e-3;
        weights[i][j] -= 0.1 * ((i == 0 ? 0.5 * weights[i][j] : 0) + means[i][j] / (1 - std::pow(0.7, step)) / spread);
      }
      EXPECT_LT(relative_error(download(shards[i].weight), weights[i]), 3e-7) << "step " << step;
    }
  }
}

TEST_P(AdamW, SmallUpdatesDoNotVanishInBf16) {
  const ParameterShard only = shard(Doubles(512, 1), Doubles(512, 1), 1, DType::bf16);
  Optimizer optimizer = optimizer_of({only});
  for (int step = 0; step < 200; ++step) optimizer.update(step + 1, 5e-5);
  const Doubles weights = download(only.weight);
  EXPECT_NEAR(std::accumulate(weights.begin(), weights.end(), 0.0) / 512, 0.99, 1e-3);
}

}  // namespace
}  // namespace shale::testing
