#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include <fmt/format.h>
#include <utf8proc.h>

#include <shale/launcher/bindings.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

[[noreturn]] void refuse(const Yaml& value, std::string_view wanted) {
  throw InputError("must be {}, but is {}", wanted, describe(value));
}

bool spells(const Yaml& value, std::string_view word) {
  return std::ranges::equal(value.text, word, {}, [](unsigned char letter) { return std::tolower(letter); });
}

std::optional<bool> parse_flag(const Yaml& value) {
  if (spells(value, "true") || spells(value, "yes") || spells(value, "on")) return true;
  if (spells(value, "false") || spells(value, "no") || spells(value, "off")) return false;
  return std::nullopt;
}

template <class Number>
std::optional<Number> parse_number(std::string text) {
  // YAML allows +1 and 10_000; from_chars does not.
  if (text.starts_with('+')) text.erase(0, 1);
  std::erase(text, '_');
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Also takes 1e4, up to where a double stops being exact.
std::optional<int64_t> parse_integer(const std::string& text) {
  if (const auto integer = parse_number<int64_t>(text)) return integer;
  const auto real = parse_number<double>(text);
  if (real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) return static_cast<int64_t>(*real);
  return std::nullopt;
}

bool is_text(std::string_view bytes) {
  return bytes.find('\0') == std::string_view::npos &&
         utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), nullptr, 0,
                            utf8proc_option_t{}) >= 0;
}

std::string read_path(const Yaml& value) {
  if (value.text.empty()) refuse(value, "a path");
  if (!is_text(value.text)) refuse(value, "UTF-8 text");
  if (value.text != "~" && !value.text.starts_with("~/")) return value.text;
  const char* home = std::getenv("HOME");
  if (home == nullptr) throw InputError("starts with ~, but HOME is not set; give the whole path");
  return home + value.text.substr(1);
}

// Always in quotes, so that a folder named null, 1e5 or "a: b" stays text. fmt's escapes are all YAML's too.
std::string write_path(const std::string& text) { return text.empty() ? "" : fmt::format("{:?}", text); }

template <class Path>
Binding bind_path(Path& field) {
  return {[&field](const Yaml& value) { field = read_path(value); }, [&field] { return write_path(field); }};
}

}  // namespace

Binding number(int64_t& field, Integers range) {
  return {[&field, range](const Yaml& value) {
            const auto parsed = parse_integer(value.text);
            if (!parsed || *parsed < range.low || *parsed > range.high) {
              refuse(value, fmt::format("a whole number from {} to {}", range.low, range.high));
            }
            field = *parsed;
          },
          [&field] { return fmt::to_string(field); }};
}

Binding number(double& field, Reals range) {
  return {[&field, range](const Yaml& value) {
            const double parsed = parse_number<double>(value.text).value_or(NAN);
            if (!(parsed >= range.low && parsed <= range.high)) {
              refuse(value, fmt::format("a number {}", range.in_words));
            }
            field = parsed;
          },
          // With its decimal point, since YAML 1.1 readers such as PyYAML take 1e-05 for text.
          [&field] {
            std::string text = fmt::to_string(field);
            if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
            return text;
          }};
}

Binding numbers(std::span<double> fields, Reals range) {
  return {[=](const Yaml& value) {
            if (value.kind != Yaml::Kind::list || value.items.size() != fields.size()) {
              refuse(value, fmt::format("a list of {} numbers", fields.size()));
            }
            for (size_t at = 0; at < fields.size(); ++at) number(fields[at], range).read(value.items[at]);
          },
          [=] {
            std::vector<std::string> items;
            for (double& field : fields) items.push_back(number(field, range).write());
            return fmt::format("[{}]", fmt::join(items, ", "));
          }};
}

Binding flag(bool& field) {
  return {[&field](const Yaml& value) {
            const auto parsed = parse_flag(value);
            if (!parsed) refuse(value, "true or false");
            field = *parsed;
          },
          [&field] { return fmt::to_string(field); }};
}

Binding path(std::string& field) { return bind_path(field); }
Binding path(std::filesystem::path& field) { return bind_path(field); }

Binding paths(std::vector<std::string>& field) {
  return {[&field](const Yaml& value) {
            const bool several = value.kind == Yaml::Kind::list && !value.items.empty();
            field.clear();
            for (const Yaml& item : several ? std::span(value.items) : std::span(&value, 1)) {
              field.push_back(read_path(item));
            }
          },
          [&field] {
            std::vector<std::string> items(field.size());
            std::ranges::transform(field, items.begin(), write_path);
            return items.empty() ? "" : fmt::format("[{}]", fmt::join(items, ", "));
          }};
}

size_t read_choice(const Yaml& value, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return spells(value, name); });
  if (found == names.end()) refuse(value, fmt::format("one of {}", fmt::join(names, ", ")));
  return found - names.begin();
}

bool is_unset(const Yaml& value) { return value.kind == Yaml::Kind::null || spells(value, "null"); }

Binding only(std::string_view accepted) {
  return {[accepted](const Yaml& value) {
            const auto as_flag = parse_flag(value);
            if (spells(value, accepted) || (as_flag && fmt::to_string(*as_flag) == accepted)) return;
            throw InputError("is {}, which is not supported; set it to {} or remove it", describe(value), accepted);
          },
          [accepted] { return std::string(accepted); }};
}

Binding unsupported() {
  return {[](const Yaml& value) {
            if (!is_unset(value)) throw InputError("is not supported; remove it");
          },
          [] { return std::string(); }};
}

}  // namespace shale
