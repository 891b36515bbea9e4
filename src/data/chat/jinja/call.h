#pragma once

#include <shale/data/chat/jinja/builtins.h>
#include <shale/data/chat/jinja/text.h>

// What the builtins are written with.

namespace shale::jinja {

struct Call {
  Context& context;
  const Value& self;
  const Arguments& arguments;
  const Builtin& builtin;

  // The argument for the parameter at `place`, whether it was given in order or by name.
  Value get(size_t place, const Value& otherwise = none) const {
    const Value* given = arguments.find(place, builtin.parameters.at(place));
    return given != nullptr ? *given : otherwise;
  }
  std::optional<std::string_view> optional_text(size_t place) const {
    return get(place).kind == Kind::none ? std::nullopt : std::optional(text_of(get(place)));
  }
  std::string_view text() const {
    if (self.markup) refuse(fmt::format("apply {} to", builtin.name), self);
    return to_string(context, self).text();
  }
  std::span<const Value> items() const { return iterate(context, self); }
  Value generator(std::span<const Value> all) const {
    Values& unread = context.values(1);
    unread.push_back(container(Kind::list, all));
    return {.kind = Kind::generator, .changing = &unread};
  }
};

// Throws if the table has none. `sort` is what the message calls it, such as "filter".
const Builtin& named(std::span<const Builtin> table, std::string_view sort, std::string_view name);

}  // namespace shale::jinja
