#include <shale/nn/module.h>
#include <shale/runtime/error.h>

namespace shale {

Scope Scope::new_unit() const {
  module_->check_open(prefix_);
  return {*module_, prefix_, &module_->units_.emplace_back(prefix_)};
}

Unit& Scope::unit() const {
  if (unit_ == nullptr) throw Error("'{}' is in no unit: declare it under Scope::new_unit()", prefix_);
  return *unit_;
}

Parameter& Scope::parameter(const std::string& name, const Shape& shape, Init init) const {
  return parameter(shape, {Source::whole(name_of(name), shape, init)});
}

Parameter& Scope::parameter(Shape shape, std::vector<Source> sources) const {
  module_->check_open(prefix_);
  return unit().parameters().emplace_back(std::move(shape), std::move(sources));
}

std::vector<const Source*> Module::tensors() const {
  std::vector<const Source*> tensors;
  for (const Unit& unit : units_) {
    for (const Parameter& parameter : unit.parameters()) {
      for (const Source& source : parameter.sources()) {
        if (source.first == 0) tensors.push_back(&source);
      }
    }
  }
  return tensors;
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Source* tensor : tensors()) count += element_count(tensor->shape);
  return count;
}

std::deque<Unit>& Module::seal() {
  sealed_ = true;
  return units_;
}

void Module::check_open(const std::string& declared) const {
  if (sealed_) throw Error("cannot declare '{}': the model has been sharded already", declared);
}

}  // namespace shale
