#include <set>

#include <shale/nn/module.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

std::vector<const Source*> tensors_of(const std::deque<Unit>& units, bool only_trained) {
  std::vector<const Source*> tensors;
  std::set<std::string_view> seen;
  for (const Unit& unit : units) {
    for (const Parameter& parameter : unit.parameters()) {
      if (only_trained && !parameter.trained()) continue;
      for (const Source& source : parameter.sources()) {
        if (seen.insert(source.names.front()).second) tensors.push_back(&source);
      }
    }
  }
  return tensors;
}

int64_t elements_of(const std::vector<const Source*>& tensors) {
  int64_t count = 0;
  for (const Source* tensor : tensors) count += element_count(tensor->shape);
  return count;
}

}  // namespace

Scope Scope::new_unit() const {
  module_->check_open(prefix_);
  return {*module_, prefix_, &module_->units_.emplace_back(prefix_)};
}

Scope Scope::new_unit_of_experts() const {
  module_->check_open(prefix_);
  return {*module_, prefix_, &module_->units_.emplace_back(prefix_, &unit())};
}

const Partition& Scope::partition() const { return module_->partition_; }

Role Scope::role() const {
  const auto found = module_->roles_.find(prefix_.substr(prefix_.rfind('.') + 1));
  return found == module_->roles_.end() ? Role{} : found->second;
}

Unit& Scope::unit() const {
  if (unit_ == nullptr) throw Error("'{}' is in no unit: declare it under Scope::new_unit()", prefix_);
  return *unit_;
}

Parameter& Scope::parameter(const std::string& name, const Shape& shape, Init init) const {
  return parameter(shape, {Source::whole(name_of(name), shape, init)});
}

Parameter& Scope::parameter(Shape shape, std::vector<Source> sources, int parts) const {
  module_->check_open(prefix_);
  return unit().parameters().emplace_back(std::move(shape), std::move(sources), parts);
}

Projection& Scope::projection(Parameter& weight, Shape shape, Cut outputs, Cut inputs, Projection::Kind kind) const {
  return module_->projections().emplace_back(
      Projection{prefix_, &unit(), &weight, std::move(shape), outputs, inputs, kind});
}

std::vector<const Source*> Module::tensors() const { return tensors_of(units_, false); }
std::vector<const Source*> Module::trained_tensors() const { return tensors_of(units_, true); }
int64_t Module::parameter_count() const { return elements_of(tensors()); }
int64_t Module::trained_count() const { return elements_of(trained_tensors()); }

std::deque<Projection>& Module::projections() {
  if (sealed_) throw Error("cannot adapt a model that has been sharded already");
  return projections_;
}

std::vector<Parameter*> Module::parameters() {
  if (sealed_) throw Error("cannot change the parameters of a model that has been sharded already");
  std::vector<Parameter*> parameters;
  for (Unit& unit : units_) {
    for (Parameter& parameter : unit.parameters()) parameters.push_back(&parameter);
  }
  return parameters;
}

std::deque<Unit>& Module::seal() {
  sealed_ = true;
  return units_;
}

void Module::check_open(const std::string& declared) const {
  if (sealed_) throw Error("cannot declare '{}': the model has been sharded already", declared);
}

}  // namespace shale
