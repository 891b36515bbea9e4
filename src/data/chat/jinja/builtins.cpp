#include <algorithm>

#include <shale/data/chat/jinja/builtins.h>
#include <shale/data/chat/jinja/call.h>

namespace shale::jinja {

const Value* Arguments::find(size_t place, std::string_view name) const {
  if (place < positional().size()) return &values[place];
  const auto keyword = std::ranges::find(keywords, name);
  return keyword != keywords.end() ? &values[values.size() - (keywords.end() - keyword)] : nullptr;
}

Value Builtin::operator()(Context& context, const Value& self, const Arguments& arguments) const {
  const Context::Level level(context);
  const Call call{context, self, arguments, *this};
  if (parameters[0] == "*") return run(call);
  size_t taken = 0;
  for (size_t i = 0; i < parameters.size() && !parameters[i].empty(); ++i) {
    if (arguments.find(i, parameters[i]) != nullptr) {
      ++taken;
    } else if (i < required) {
      throw InputError("{} needs the argument '{}'", name, parameters[i]);
    }
  }
  if (taken != arguments.values.size()) throw InputError("{} is not supported with these arguments", name);
  return run(call);
}

const Builtin& named(std::span<const Builtin> table, std::string_view sort, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  if (found == table.end()) throw InputError("the {} '{:.80}' is not supported", sort, name);
  return *found;
}

}  // namespace shale::jinja
