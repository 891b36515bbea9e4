#include <utility>

#include <shale/kernels/arithmetic.h>
#include <shale/nn/variable.h>

namespace shale {

void Gradient::add(const Tensor& part) {
  if (!sum_) return replace(part);
  Tensor sum = tensor_like(part);
  kernels::add(part.device(), sum_, part, sum);
  replace(std::move(sum));
}

Variable Variable::constant(Tensor value, Tape* tape) {
  Variable result(std::move(value), tape);
  result.constant_ = true;
  return result;
}

Variable Variable::result(Tensor value, Tape* tape, std::function<void(const Tensor&)> backward) {
  Variable result(std::move(value), tape);
  if (tape == nullptr) return result;
  tape->record([gradient = result.gradient_, backward = std::move(backward)] {
    if (gradient->sum_) backward(std::exchange(gradient->sum_, {}));
  });
  return result;
}

Variable Variable::fleeting_result(Tensor value, Tape* tape, std::function<Tensor(const Tensor&)> backward) {
  Variable result(std::move(value), tape);
  if (tape == nullptr) return result;
  result.fleeting_ = true;
  tape->record([gradient = result.gradient_, backward = std::move(backward)] {
    if (!gradient->sum_) return;
    const Tensor value_again = backward(std::exchange(gradient->sum_, {}));
    for (const auto& use : std::exchange(gradient->waiting_for_value_, {})) use(value_again);
  });
  return result;
}

Variable::Recall Variable::recall() const {
  if (!fleeting_) return [value = value_](const auto& use) { use(value); };
  return [gradient = gradient_](auto use) { gradient->waiting_for_value_.push_back(std::move(use)); };
}

Variable Variable::kept_on(Tape* tape) const {
  Variable same = *this;
  same.tape_ = tape;
  same.fleeting_ = false;
  return same;
}

Variable recomputed(Recompute level, const Variable& x, const Function& forward) {
  if (x.tape() == nullptr || x.tape()->recompute() != level) return forward(x);
  Tape forgetful = x.tape()->forgetful();
  return Variable::fleeting_result(forward(x.kept_on(&forgetful)).value(), x.tape(), [x, forward](const Tensor& dy) {
    Tape nested = x.tape()->replaying();
    const Variable y = forward(x.kept_on(&nested));
    y.gradient()->add(dy);
    nested.backward();
    return y.value();
  });
}

}  // namespace shale
