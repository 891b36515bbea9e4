#pragma once

#include <shale/nn/projection.h>

namespace shale {

class Module;

// Declares parameters under a name prefix. Layers are plain structs that take one in their constructor.
class Scope {
 public:
  Scope operator[](const std::string& child) const { return {*module_, name_of(child), unit_}; }
  // The same prefix, with a new unit for all that is declared under it.
  Scope new_unit() const;
  // The same, for experts that run within the present unit.
  Scope new_unit_of_experts() const;
  Scope in(Unit& unit) const { return {*module_, prefix_, &unit}; }

  std::string name_of(const std::string& child) const { return prefix_.empty() ? child : prefix_ + "." + child; }
  Unit& unit() const;
  const Partition& partition() const;
  // Of the layer that this scope names.
  Role role() const;

  Parameter& parameter(const std::string& name, const Shape& shape, Init init) const;
  Parameter& parameter(Shape shape, std::vector<Source> sources, int parts = 1) const;
  // Makes it known that a weight in this unit holds a part of a linear layer with this scope's name.
  Projection& projection(Parameter& weight, Shape shape, Cut outputs, Cut inputs, Projection::Kind kind) const;

 private:
  friend class Module;
  Scope(Module& module, std::string prefix, Unit* unit) : module_(&module), prefix_(std::move(prefix)), unit_(unit) {}

  Module* module_;
  std::string prefix_;
  Unit* unit_;
};

// The root of a model: it owns the declarations. A model exists on meta, with no memory, until it is sharded.
class Module {
 public:
  explicit Module(Partition partition = {}, Roles roles = {}) : partition_(partition), roles_(std::move(roles)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  Scope root() { return {*this, "", nullptr}; }
  const Partition& partition() const { return partition_; }
  const std::deque<Unit>& units() const { return units_; }
  // One source of each of a checkpoint's tensors, in the order of declaration.
  std::vector<const Source*> tensors() const;
  // Those that are trained.
  std::vector<const Source*> trained_tensors() const;
  // A tied weight counts once.
  int64_t parameter_count() const;
  int64_t trained_count() const;
  // Whether training draws random numbers.
  bool drops_out() const { return drops_out_; }
  void note_dropout() { drops_out_ = true; }

  // To adapt and freeze what has been declared.
  std::deque<Projection>& projections();
  const std::deque<Projection>& projections() const { return projections_; }
  std::vector<Parameter*> parameters();

  // Ends the declarations, and gives the units to whoever will hold their weights.
  std::deque<Unit>& seal();

 private:
  friend class Scope;
  void check_open(const std::string& declared) const;

  Partition partition_;
  Roles roles_;
  std::deque<Unit> units_;
  std::deque<Projection> projections_;
  bool drops_out_ = false;
  bool sealed_ = false;
};

}  // namespace shale
