// The functions that a template finds among its variables.

#include <ctime>

#include <shale/data/chat/jinja/call.h>
#include <shale/data/chat/jinja/text.h>

namespace shale::jinja {
namespace {

// For dict() and namespace(): another dict's members, and the keywords.
Values& pairs_of(const Call& c) {
  Values& pairs = c.context.values(2 * c.arguments.values.size());
  const std::span<const Value> given = c.arguments.positional();
  if (given.size() > 1) throw InputError("{} takes one dict, and keywords", c.builtin.name);
  for (const Value& dict : given) {
    if (dict.kind != Kind::dict) refuse("take the items of", dict);
    pairs.assign(dict.items, dict.items + dict.size);
  }
  for (size_t i = 0; i < c.arguments.keywords.size(); ++i) {
    const Value& value = c.arguments.values[given.size() + i];
    if (c.arguments.keywords[i] != "**") {
      set_key(c.context, pairs, string(c.arguments.keywords[i]), value);
      continue;
    }
    if (value.kind != Kind::dict) refuse("take the items of", value);
    for (size_t k = 0; k < value.size; k += 2) {
      set_key(c.context, pairs, string(text_of(value.items[k])), value.items[k + 1]);
    }
  }
  return pairs;
}

Value range(const Call& c) {
  constexpr size_t sandbox_limit = 100'000;
  const bool from_zero = c.arguments.values.size() == 1;
  const int64_t stop = whole_of(c.get(from_zero ? 0 : 1));
  const int64_t step = whole_of(c.get(2, integer(1)));
  if (step == 0) throw InputError("a range's step is zero");
  Values& result = c.context.values();
  for (int64_t i = from_zero ? 0 : whole_of(c.get(0)); step > 0 ? i < stop : i > stop;) {
    if (result.size() == sandbox_limit) throw InputError("a range has over {} items", sandbox_limit);
    result.push_back(integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return container(Kind::view, result);
}

Value strftime_now(const Call& c) {
  std::tm date{};
  const std::string today(c.context.today);
  const char* end = strptime(today.c_str(), "%Y-%m-%d", &date);
  if (end == nullptr || *end != '\0') throw InputError("set the variable strftime_now to a date such as 2025-01-31");
  const std::string format(text_of(c.get(0)));
  for (size_t at = 0; (at = format.find('%', at)) != std::string::npos; ++at) {
    at += format[at + 1] == '-' ? 2 : 1;
    // Others depend on the machine's time zone, or differ between Python and C.
    if (std::string_view("%aAbBdDeFHIjmMpSTuUwWyY").find(format[at]) == std::string_view::npos) {
      throw InputError("the date format '{:.80}' is not supported", format);
    }
  }
  std::array<char, 256> text{};
  c.context.spend(format.size() + text.size());
  const size_t size = std::strftime(text.data(), text.size(), format.c_str(), &date);
  if (size == 0 && !format.empty()) throw InputError("the date is over {} bytes long", text.size() - 1);
  return c.context.keep({text.data(), size});
}

constexpr auto functions = std::to_array<Builtin>({
    {"dict", [](const Call& c) { return container(Kind::dict, pairs_of(c)); }, {"*"}},
    {"namespace", [](const Call& c) { return Value{.kind = Kind::space, .changing = &pairs_of(c)}; }, {"*"}},
    {"raise_exception",
     [](const Call& c) -> Value {
       throw InputError("the template says: {:.500}", to_string(c.context, c.get(0)).text());
     },
     {"message"},
     1},
    {"range", range, {"start", "stop", "step"}, 1},
    {"strftime_now", strftime_now, {"format"}, 1},
});

}  // namespace

std::span<const Builtin> global_functions() { return functions; }

}  // namespace shale::jinja
