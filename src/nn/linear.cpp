#include <shale/nn/fp8.h>
#include <shale/nn/linear.h>
#include <shale/nn/products.h>
#include <shale/nn/row_sums.h>

namespace shale {

using kernels::as_is;
using kernels::transpose;

Linear::Linear(const Scope& scope, int64_t inputs, const std::vector<Output>& outputs, LinearOptions options) {
  std::vector<Source> weights;
  std::vector<Source> biases;
  int64_t all_rows = 0;
  for (const auto& [name, rows] : outputs) {
    weights.push_back(Source::whole(scope[name].name_of("weight"), {rows, inputs}, {.std = options.init_std}));
    biases.push_back(Source::whole(scope[name].name_of("bias"), {rows}, {}));
    all_rows += rows;
  }
  weight_ = &scope.parameter({all_rows, inputs}, weights);
  if (options.bias) bias_ = &scope.parameter({all_rows}, biases);
  for (const auto& [name, rows] : outputs) projections_.push_back(&scope[name].projection(*weight_, rows));
  fp8_ = options.fp8 && inputs % fp8_grain == 0 && all_rows % fp8_grain == 0;
}

Variable Linear::operator()(const Variable& x, const Variable& residual) const {
  const Tensor& input = x.value();
  const Tensor y(input.device(), input.dtype(), {input.rows(), weight_->shape().front()});
  auto backward = fp8_ ? multiply_in_fp8(x, residual.value(), y) : multiply(x, residual.value(), y);
  auto adapters_backward = adapt(x, y);
  auto dresidual = residual ? residual.gradient() : nullptr;
  return Variable::result(y, x.tape(), [backward, adapters_backward, dresidual, bias = bias_](const Tensor& dy) {
    if (dresidual) dresidual->add(dy);
    if (bias != nullptr) sum_rows_into_gradient(dy, *bias);
    backward(dy);
    adapters_backward(dy);
  });
}

std::function<void(const Tensor&)> Linear::adapt(const Variable& x, const Tensor& y) const {
  struct Term {
    Variable narrow;
    Parameter* up;
    int64_t first_column;
  };
  std::vector<Term> terms;
  int64_t column = 0;
  for (const Projection* projection : projections_) {
    if (const std::optional<Adapter>& adapter = projection->adapter) {
      const Term& term = terms.emplace_back(Term{adapter->narrow(x), adapter->up, column});
      const Tensor columns = y.slice_columns(column, projection->outputs);
      kernels::multiply(y.device(), {as_is(term.narrow.value()), transpose(term.up->value()), columns, columns});
    }
    column += projection->outputs;
  }
  return [terms](const Tensor& dy) {
    for (const auto& [narrow, up, first_column] : terms) {
      const Tensor columns = dy.slice_columns(first_column, up->shape().front());
      add_product(*narrow.gradient(), as_is(columns), as_is(up->value()), dy);
      add_product(*up, transpose(columns), as_is(narrow.value()));
    }
  };
}

Variable::Recall Linear::recall_for_weight(const Variable& x) const {
  return weight_->trained() ? x.recall() : [](const auto& /*use*/) {};
}

std::function<void(const Tensor&)> Linear::multiply(const Variable& x, View addend, const Tensor& y) const {
  kernels::multiply(y.device(), {as_is(x.value()), transpose(weight_->value()), y, addend, bias()});

  return [weight = weight_, dx = x.gradient(), with_x = recall_for_weight(x)](const Tensor& dy) {
    add_product(*dx, as_is(dy), as_is(weight->value()), dy);
    with_x([weight, dy](const Tensor& input) { add_product(*weight, transpose(dy), as_is(input)); });
  };
}

// Values are e4m3, for its precision; gradients are e5m2, for its range.
std::function<void(const Tensor&)> Linear::multiply_in_fp8(const Variable& x, View addend, const Tensor& y) const {
  const Fp8Scale x_scale(x.value(), DType::e4m3);
  const Fp8Scale weight_scale(weight_->value(), DType::e4m3);
  const Fp8Matrix x_codes(x.value(), x_scale, Fp8Matrix::by_rows);
  const Fp8Matrix weight_codes(weight_->value(), weight_scale, Fp8Matrix::by_rows);
  kernels::multiply(y.device(), {x_codes.left(), weight_codes.right_transposed(), y, addend, bias()});

  return [=, weight = weight_, dx = x.gradient(), with_x = recall_for_weight(x)](const Tensor& dy) {
    const Fp8Matrix dy_codes(dy, Fp8Scale(dy, DType::e5m2), Fp8Matrix::both);
    add_product(*dx, dy_codes.left(), Fp8Matrix(weight->value(), weight_scale, Fp8Matrix::by_columns).right(), dy);
    with_x([=](const Tensor& input) {
      add_product(*weight, dy_codes.left_transposed(), Fp8Matrix(input, x_scale, Fp8Matrix::by_columns).right());
    });
  };
}

}  // namespace shale
