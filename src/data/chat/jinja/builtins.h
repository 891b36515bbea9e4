#pragma once

#include <array>

#include <shale/data/chat/jinja/value.h>

namespace shale::jinja {

// The last values go with the keywords.
struct Arguments {
  std::span<const Value> values;
  std::span<const std::string> keywords;

  std::span<const Value> positional() const { return values.first(values.size() - keywords.size()); }
  // The argument for the parameter of this place and name, or null.
  const Value* find(size_t place, std::string_view name) const;
};

struct Call;

// A filter, a test, a method or a function.
struct Builtin {
  std::string_view name;
  Value (*run)(const Call&);
  // With "*" as the first, any arguments are let through.
  std::array<std::string_view, 4> parameters{};
  size_t required = 0;

  // `self` is what is filtered, tested, or has the method.
  Value operator()(Context& context, const Value& self, const Arguments& arguments) const;
};

// These throw if there is none.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);
const Builtin& method_named(const Value& self, std::string_view name);

std::span<const Builtin> global_functions();

}  // namespace shale::jinja
