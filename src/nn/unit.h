#pragma once

#include <deque>

#include <shale/nn/parameter.h>
#include <shale/nn/variable.h>

namespace shale {

// Whoever holds a unit's weights. All ranks call these in the same order, whatever their data.
class Residence {
 public:
  virtual ~Residence() = default;

  // Between these two, the parameters have values.
  virtual void fetch() = 0;
  virtual void release() = 0;
  // Forward announces each time that backward will open the gradients, so that the last time is known.
  virtual void expect_gradients() = 0;
  // Between these two, those that are trained have gradients to write.
  virtual void open_gradients() = 0;
  virtual void close_gradients() = 0;
};

// Parameters that are fetched, released and reduced together: usually those of one block.
class Unit {
 public:
  explicit Unit(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  std::deque<Parameter>& parameters() { return parameters_; }
  const std::deque<Parameter>& parameters() const { return parameters_; }

  bool trains() const;

  void reside_in(Residence* residence) { residence_ = residence; }
  Residence& residence() const;

  // Calls `forward` with the parameters present, and brings them back for its part of backward. That happens even if no
  // gradient comes, so that the order of collectives never depends on data. Under full recomputation, backward calls a
  // copy of `forward` again.
  Variable run(const Variable& input, const Function& forward) const;

 private:
  std::string name_;
  std::deque<Parameter> parameters_;
  Residence* residence_ = nullptr;
};

}  // namespace shale
