#include <shale/kernels/launch.h>
#include <shale/kernels/softmax.h>
#include <shale/nn/ops/activations.h>
#include <shale/nn/ops/arithmetic.h>
#include <shale/nn/ops/reductions.h>
#include <shale/nn/ops/shapes.h>
#include <shale/nn/ops/strided.h>

namespace shale {
namespace {

Variable normalize(const Variable& x, int64_t dimension, bool logarithm) {
  const Variable rows = transpose(x, dimension_in("softmax", x.shape(), dimension), -1);
  const Tensor out = tensor_like(rows.value());
  kernels::launch<kernels::Softmax>(out.device(), out.dtype(), {out.rows(), out.columns()}, rows.value(), out,
                                    out.columns(), logarithm);
  const auto gradient = [logarithm, y = Variable(out)](const Variable& dy) {
    return logarithm ? dy - exp(y) * sum(dy, -1, true) : y * (dy - sum(dy * y, -1, true));
  };
  return transpose(differentiable(Variable(out), {{rows, gradient}}), dimension, -1);
}

}  // namespace

Variable activate(Activation function, const Variable& x) {
  const Tensor y = tensor_like(x.value());
  const kernels::Chunks chunks{y.size()};
  kernels::launch<kernels::Activate>(y.device(), y.dtype(), chunks.grid(), x.value().flat(), y.flat(), chunks,
                                     function);
  if (!x.needs_gradient()) return Variable::constant(y, x.tape());

  return Variable::fleeting_result(
      y, x.tape(), [function, chunks, saved = x.untaped(), dx = x.gradient()](const Tensor& dy) {
        const Tensor gradient = tensor_like(saved.value());
        Tensor y_again = tensor_like(gradient);
        kernels::launch<kernels::ActivateBackward>(dy.device(), dy.dtype(), chunks.grid(), saved.value().flat(),
                                                   dy.flat(), gradient.flat(), y_again.flat(), chunks, function);
        dx->add(gradient);
        return y_again;
      });
}

Variable softmax(const Variable& x, int64_t dimension) { return normalize(x, dimension, false); }
Variable log_softmax(const Variable& x, int64_t dimension) { return normalize(x, dimension, true); }

}  // namespace shale
