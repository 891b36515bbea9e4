#pragma once

#include <shale/nn/module.h>

namespace shale {

// A layer whose parameters are a unit of their own, and so are whole only while it runs. It must outlive backward.
template <class Layer>
class OwnUnit {
 public:
  // The layer is made from a scope and the other arguments.
  template <class... Arguments>
  explicit OwnUnit(const Scope& scope, const Arguments&... arguments)
      : OwnUnit(InUnit{scope.new_unit()}, arguments...) {}

  // The other arguments are copied, since backward may run the layer again.
  template <class... Others>
  Variable operator()(const Variable& x, const Others&... others) const {
    return unit_->run(x, [this, ... kept = keep(others)](const Variable& input) { return layer_(input, kept...); });
  }

 private:
  struct InUnit {
    Scope scope;
  };
  template <class... Arguments>
  explicit OwnUnit(const InUnit& in, const Arguments&... arguments)
      : unit_(&in.scope.unit()), layer_(in.scope, arguments...) {}

  static Variable keep(const Variable& x) { return x.kept_on(x.tape()); }
  template <class Other>
  static Other keep(const Other& other) {
    return other;
  }

  const Unit* unit_;
  Layer layer_;
};

// `count` layers, named by their numbers.
template <class Layer, class... Arguments>
std::vector<OwnUnit<Layer>> numbered_units(const Scope& scope, int64_t count, const Arguments&... arguments) {
  std::vector<OwnUnit<Layer>> layers;
  layers.reserve(count);
  for (int64_t index = 0; index < count; ++index) layers.emplace_back(scope[index], arguments...);
  return layers;
}

}  // namespace shale
