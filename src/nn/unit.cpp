#include <shale/nn/unit.h>
#include <shale/runtime/error.h>

namespace shale {

Residence& Unit::residence() const {
  if (residence_ == nullptr) throw Error("{} is only declared: shard the model before running it", name_);
  return *residence_;
}

Variable Unit::run(const Variable& input, const std::function<Variable(const Variable&)>& forward) const {
  Residence& home = residence();
  Tape* tape = input.tape();
  if (tape != nullptr) {
    tape->record([&home] {
      home.close_gradients();
      home.release();
    });
  }
  home.fetch();
  // A fleeting input would be computed again only after this unit's gradients have gone.
  Variable output = forward(input.kept());
  home.release();
  if (tape != nullptr) {
    tape->record([&home] {
      home.fetch();
      home.open_gradients();
    });
  }
  return output;
}

}  // namespace shale
