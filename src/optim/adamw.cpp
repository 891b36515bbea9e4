#include <cmath>

#include <shale/kernels/adamw.h>
#include <shale/kernels/launch.h>
#include <shale/optim/adamw.h>

namespace shale {

UpdateRule adamw(AdamWOptions options) {
  const auto apply = [options](const Update& update) {
    const auto& [weight, gradient, state, gradient_factor, number, rate, decays, key] = update;
    const auto step = static_cast<double>(number);
    const kernels::AdamW::Coefficients by{
        .gradient_factor = gradient_factor,
        .beta1 = static_cast<float>(options.beta1),
        .one_minus_beta1 = static_cast<float>(1 - options.beta1),
        .beta2 = static_cast<float>(options.beta2),
        .one_minus_beta2 = static_cast<float>(1 - options.beta2),
        .eps = static_cast<float>(options.eps),
        .kept = static_cast<float>(decays ? 1 - rate * options.weight_decay : 1),
        .step_size = static_cast<float>(rate / (1 - std::pow(options.beta1, step))),
        .rms_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(options.beta2, step)))};
    const kernels::Chunks chunks{weight.size()};
    kernels::launch<kernels::AdamW>(weight.device(), weight.dtype(), chunks.grid(), weight, state[0], state[1],
                                    gradient, chunks, by, key);
  };
  return {{"mean", "mean_square"}, apply};
}

}  // namespace shale
