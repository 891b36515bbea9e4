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
  // Between these two, they have gradients to write.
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

  void reside_in(Residence* residence) { residence_ = residence; }
  Residence& residence() const;

  // Calls `forward` with the parameters present, and brings them back for its part of backward. That happens even if no
  // gradient comes, so that the order of collectives never depends on data.
  Variable run(const Variable& input, const std::function<Variable(const Variable&)>& forward) const;

 private:
  std::string name_;
  std::deque<Parameter> parameters_;
  Residence* residence_ = nullptr;
};

}  // namespace shale
